"""CPU kernels, written with numba on NumPy arrays."""
