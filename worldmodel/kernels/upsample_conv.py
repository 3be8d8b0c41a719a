"""Doubling an image, a 3×3 convolution, norm and SiLU: the way from one level of our decoder into the next."""

from typing import Any

from jaxtyping import Array, Float

from worldmodel.kernels import doubling, norm_silu, triton
from worldmodel.kernels.convolution import direct, like_weights
from worldmodel.kernels.dispatch import dispatch
from worldmodel.kernels.doubling import Doubled
from worldmodel.kernels.op import Kernel, Op
from worldmodel.kernels.rows import Row, Strip, Weights

# The convolution's bias, and the norm's scale and shift.
Vectors = Float[Array, "3 outputs"]


def upsample_conv(above: Row, strip: Strip, below: Row, weights: Weights, vectors: Vectors) -> Doubled:
    """`above` and `below` are the strip's halo, before doubling. Left and right of the image there are zeros."""
    return dispatch(OP, above, strip, below, weights, vectors)


def reference(above: Row, strip: Strip, below: Row, weights: Weights, vectors: Vectors) -> Doubled:
    bias, scale, shift = vectors
    return norm_silu.reference(direct(doubling.doubled(above, strip, below), weights, bias), scale, shift)


def by_subpixel(
    above: Row, strip: Strip, below: Row, weights: Weights, vectors: Vectors, *, interpret: bool
) -> Doubled:
    def finish(sums: Array) -> Array:
        return norm_silu.reference((sums + vectors[0]).astype(strip.dtype), *vectors[1:])

    return doubling.by_subpixel((above, strip, below), weights, finish)


def on_tpu(above: Row, strip: Strip, below: Row, weights: Weights, vectors: Vectors, *, interpret: bool) -> Doubled:
    def finish(sums: Array, line: int, vectors_ref: Any) -> Array:
        return norm_silu.reference(sums + vectors_ref[0:1], vectors_ref[1:2], vectors_ref[2:3])

    return doubling.on_tpu(OP.name, (above, strip, below), weights, vectors, finish, interpret)[0]


def in_triton(above: Row, strip: Strip, below: Row, weights: Weights, vectors: Vectors, *, interpret: bool) -> Doubled:
    def finish(sums: Array, tile: triton.Tile, vectors_ref: Any) -> Array:
        bias, scale, shift = (tile.load_vector(vectors_ref, each) for each in range(3))
        return norm_silu.reference(sums + bias, scale, shift, weights.shape[-1])

    return doubling.in_triton(OP.name, (above, strip, below), weights, vectors, finish, interpret)[0]


OP = Op(
    "upsample_conv",
    reference,
    (
        Kernel("mosaic_tpu", ("tpu",), on_tpu, lambda _, strip, __, weights, ___: doubling.fits_tpu(strip, weights)),
        Kernel("subpixel", ("gpu", "cpu"), by_subpixel),
        triton.kernel(in_triton, is_expected=False),
    ),
    shared=2,
    examples=lambda above, strip, below, weights, vectors: [(above, strip, below, like_weights(weights), vectors)],
)
