import os
import sys

if __name__ == "__main__":
    # Thread pools read these once, when NumPy and Numba are first imported.
    for pool in ("NUMBA", "OMP", "OPENBLAS", "MKL"):
        os.environ[f"{pool}_NUM_THREADS"] = "1"

    from bench.cli import main

    sys.exit(main())
