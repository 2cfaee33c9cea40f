"""Checkpointing: marked loops run with no tape, and are replayed from snapshots."""
