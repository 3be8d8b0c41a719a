"""A frame-causal latent diffusion transformer: `network.py` is one pass, and `diffusion.py` trains and samples it."""
