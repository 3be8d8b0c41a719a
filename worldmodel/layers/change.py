"""Weights for a loss, by what changes. A ball of eight pixels is nothing to a plain mean."""

from jaxtyping import Array, Float

# A change of 1 counts for at most this many times as much as what rests.
MOST_WEIGHT = 30


def change_weights(change: Float[Array, "*places"], mean: Float[Array, "*#places"]) -> Float[Array, "*places"]:
    """`mean` is that of `change` over the frame. The weights' own is 1.

    Up to half of the weight goes by change, however little of the frame has any. If all is alike, all is even.
    """
    boost = 1 / (mean + 1 / MOST_WEIGHT)
    return (1 + boost * change) / (1 + boost * mean)
