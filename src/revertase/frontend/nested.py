"""Derivatives inside a function that is itself being differentiated."""
