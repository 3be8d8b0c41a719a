"""Between a frame and the small picture that the denoiser draws, which may show more than the frame does."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from worldmodel.layers.convolution import Image, Output
from worldmodel.models.diamond.config import DiamondSettings


def _bicubic(before: int, after: int) -> np.ndarray:
    """As a matrix. OpenCV's curve and edges are PyTorch's, and JAX's are not."""
    return cv2.resize(np.eye(before), (before, after), interpolation=cv2.INTER_CUBIC)


def enlarged(config: DiamondSettings, small: Image, size: tuple[int, ...]) -> Output:
    def matrix(side: int, start: float, end: float, wanted: int) -> np.ndarray:
        large = side * config.factor
        cropped = _bicubic(side, large)[int(start * large) : int(end * large)]
        return (_bicubic(len(cropped), wanted) @ cropped).astype(np.float32)

    down, across = map(matrix, config.small, config.crop[::2], config.crop[1::2], size)
    return jnp.einsum("yr,xc,vrck->vyxk", down, across, small, precision="highest")


def shrunk(config: DiamondSettings, frames: jax.Array) -> jax.Array:
    """`[..., height, width, channels]`. Where the small picture shows more, the frame's edges are repeated."""
    starts, ends = (np.round(np.multiply(config.small, config.crop[at::2])).astype(int) for at in (0, 1))
    ends = np.maximum(ends, starts + 1)
    inner = jax.image.resize(frames, (*frames.shape[:-3], *(ends - starts), frames.shape[-1]), "cubic")
    padding = [*[(0, 0)] * (frames.ndim - 3), *zip(starts, config.small - ends, strict=True), (0, 0)]
    return jnp.pad(inner.clip(-1, 1), padding, mode="edge")
