"""rocket-fft's `np.fft` and `scipy.fft`. Importing this gives them their derivatives."""

from revertase.derivatives.fft import helpers, transforms  # noqa: F401
