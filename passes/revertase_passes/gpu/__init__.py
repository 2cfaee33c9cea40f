"""GPU kernels: NVVM IR in, the NVVM IR of a derivative out. `pipeline` has the order of events."""
