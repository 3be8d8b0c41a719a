"""Fused operations, one a file: a reference in plain JAX, and a Pallas kernel that stands in for it on a TPU."""
