"""What the slopes of special functions need and SciPy lacks: integrals, and parts of `wofz`.

Each is compiled when a derivative first names it. The passes' `rules/special_parameters.py` says
what they mean.
"""
