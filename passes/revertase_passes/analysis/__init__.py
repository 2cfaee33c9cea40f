"""Questions about IR. An analysis returns a printable answer and edits nothing."""
