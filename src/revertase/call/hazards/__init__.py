"""The check on a call that meets a hazard in a new way: its slopes against differences.

`emission` is the compiled part, which hands such a call to `verdicts`. That runs a `probe` of the
kernel on copies of the arguments, and `differences` judges what it gives.
"""
