"""Fused operations, one a file: a reference in plain JAX, and kernels that stand in for it where they are quicker."""

# Each registers its operations as it is imported.
from worldmodel.kernels import (  # noqa: F401
    attention,
    convolution,
    gathered_attention,
    norm_silu,
    partial_attention,
    qk_rotary,
    regroup,
    residual_block,
    residual_norm,
    upsample_conv,
    upsample_moments,
)
