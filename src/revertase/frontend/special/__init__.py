"""SciPy's special functions, for `library/scipy_special.py` and `revertase.special`."""
