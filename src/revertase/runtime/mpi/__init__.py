"""The MPI runtime, in Python on mpi4py. Only `actions` may be imported without that.

Each rank's derivative is compiled and checkpointed for itself, so none may rely on what the others
skip or repeat. A rank's `Session` therefore keeps a log of the call's *steps*, which are its calls
to numba-mpi. A step that runs again is answered from the log. One that the reverse sweep passes
over is reversed all the same, with zeros. So each step communicates once in each sweep.
"""
