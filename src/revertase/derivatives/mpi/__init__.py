"""MPI, through numba-mpi. Importing this gives its functions their derivatives."""

from revertase.derivatives.mpi import adaptors, substitutes  # noqa: F401
