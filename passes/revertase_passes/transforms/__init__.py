"""Passes that take valid IR and leave valid IR that can be differentiated again."""
