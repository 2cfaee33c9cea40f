import gc
import os

os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")  # or PyMC compiles C for each of its graphs

# Compiling makes many objects, and few die young. At the default thresholds the collector walks
# them, and all of PyTorch and JAX, again and again.
gc.set_threshold(100_000, 20, 100)
