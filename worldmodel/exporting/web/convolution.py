"""A wide 3×3 convolution by Winograd's method, since a browser's runtime has only the plain one.

The runtime fuses no sums, so here the transforms are matrix products too, each of them one pass over the image.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from worldmodel.exporting.web.indexing import take_rows
from worldmodel.kernels.winograd import OF_PIXELS, OF_PRODUCTS, OF_TAPS, TILE

SPAN = TILE + 2
# With fewer, the transforms cost what they save.
FEWEST_CHANNELS, FEWEST_PIXELS = 16, 64
# The transformed taps take four times the memory, which a large model doesn't have in a browser.
MOST_CHANNELS = 256


def suits(equation: Any) -> bool:
    given, taps, result = equation.params, equation.invars[1].aval, equation.outvars[0].aval
    orders = given["dimension_numbers"]
    outputs, inputs, *sides = (taps.shape[axis] for axis in orders.rhs_spec)
    steps = (*given["window_strides"], *given["lhs_dilation"], *given["rhs_dilation"])
    is_plain = max(*steps, given["feature_group_count"], given["batch_group_count"]) == 1
    gains = all(FEWEST_CHANNELS <= each <= MOST_CHANNELS for each in (inputs, outputs))
    return (
        is_plain and gains and result.size >= outputs * FEWEST_PIXELS and sides == [3, 3] and result.dtype == np.float32
    )


def by_winograd(image: Array, taps: Array, *, dimension_numbers: Any, padding: Any, **_: Any) -> Array:
    of_image, of_taps, of_result = dimension_numbers
    last = np.array([0, 2, 3, 1])
    image, taps = image.transpose(np.take(of_image, last)), taps.transpose(np.take(of_taps, [2, 3, 1, 0]))
    views, *sides, inputs = image.shape
    rows, columns = (side + sum(ends) - 2 for side, ends in zip(sides, padding, strict=True))
    down, across = -(-rows // TILE), -(-columns // TILE)

    y, x, view, row, column = np.indices((SPAN, SPAN, views, down, across))
    y, x = y + TILE * row - padding[0][0], x + TILE * column - padding[1][0]
    places = np.ravel_multi_index((view, y, x), image.shape[:3], mode="clip")
    is_inside = (y >= 0) & (y < sides[0]) & (x >= 0) & (x < sides[1])
    # All the padding is one row of zeros, after the pixels.
    pixels = jnp.concatenate([image.reshape(-1, inputs), np.zeros((1, inputs), np.float32)])
    tiles = take_rows.bind(pixels, np.where(is_inside, places, len(pixels) - 1).astype(np.int32).ravel())

    products = _mixed(OF_PIXELS, tiles).reshape(SPAN**2, -1, inputs) @ _mixed(OF_TAPS, taps).reshape(
        SPAN**2, inputs, -1
    )
    sums = _mixed(OF_PRODUCTS, products).reshape(-1, taps.shape[-1])
    view, y, x = np.indices((views, rows, columns))
    places = np.ravel_multi_index((y % TILE, x % TILE, view, y // TILE, x // TILE), (TILE, TILE, views, down, across))
    result = take_rows.bind(sums, places.astype(np.int32).ravel()).reshape(views, rows, columns, -1)
    return result.transpose(np.argsort(np.take(of_result, last)))


def _mixed(matrix: np.ndarray, tiles: Array) -> Float[Array, "rows columns rest"]:
    """Down and across the two axes that `tiles` begins with."""
    outputs, inputs = matrix.shape
    by_row = (jnp.asarray(matrix, np.float32) @ tiles.reshape(inputs, -1)).reshape(outputs, inputs, -1)
    return jax.lax.batch_matmul(jnp.asarray(np.tile(matrix, (outputs, 1, 1)), np.float32), by_row)
