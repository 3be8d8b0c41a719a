"""DIAMOND (Alonso et al., 2024): diffusion on pixels, as its checkpoints and Multiverse's have it."""
