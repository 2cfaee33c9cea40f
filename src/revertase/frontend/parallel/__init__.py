"""`parallel=True`: marks Numba's parallel loops, and runs derivatives of them on its threads."""
