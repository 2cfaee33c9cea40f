"""Lists and dictionaries, lowered so that the passes can see their items."""
