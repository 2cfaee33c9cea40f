"""What is measured. Each module has ROWS, which maps a row's name to a function of the options.

That function checks a derivative, measures it, and returns a list of records from bench.results.
"""
