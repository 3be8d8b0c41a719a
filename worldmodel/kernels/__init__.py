"""Fused operations, one a file: a reference in plain JAX, and kernels that stand in for it on a TPU or a GPU."""
