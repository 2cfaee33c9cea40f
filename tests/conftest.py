import gc

# Compiling makes many objects, and few die young. At the default thresholds the collector walks
# them, and all of PyTorch and JAX, again and again.
gc.set_threshold(100_000, 20, 100)
