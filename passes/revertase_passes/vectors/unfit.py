"""The error that ends an attempt to vectorise a loop."""


class UnfitError(Exception):
    """Why a loop stays as it is, in words for the report."""
