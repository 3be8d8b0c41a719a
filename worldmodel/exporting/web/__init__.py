"""A model as a static site, which runs its JAX step in ONNX Runtime Web."""
