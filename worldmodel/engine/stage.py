"""A jitted function with compiler options of its own, which a caller's `jit` or `scan` can still take in."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

# Below this many weights, YNNPACK spends more on packing each matrix than it gains on the product.
SMALL_MODEL = 10_000_000


def compiler_options(platform: str, weights: int, precision: str) -> dict[str, Any]:
    if platform == "tpu":
        return {
            # When it fetches each matrix in four slices, the compiler leaves many of a deep model's unfetched.
            "xla_tpu_sliced_prefetch_max_slices": 0,
            # A matrix fetched before the step would stay in VMEM until its last pass, and crowd out the others.
            "xla_max_cross_program_prefetches": 0,
        }
    if platform != "cpu":
        return {}
    # YNNPACK's fused convolutions and reductions are slower than XLA's own at any size. XLA's own product of
    # integers is a plain loop.
    handed_over = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if weights >= SMALL_MODEL or precision == "int8" else ""
    return {
        "xla_cpu_experimental_ynn_fusion_type": handed_over,
        # That pass makes each norm three operations. It is for sums far longer than ours.
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
        "xla_cpu_prefer_vector_width": 512,
        # Sums may be reordered, which lets them be vectorised. Every other liberty is refused.
        "xla_cpu_enable_fast_math": True,
        **{f"xla_cpu_fast_math_honor_{each}": True for each in ("nans", "infs", "division", "functions")},
    }


class Stage:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any], donate: tuple[int, ...] = ()) -> None:
        self._alone = jax.jit(function, donate_argnums=donate, compiler_options=options)
        # JAX refuses options anywhere but on the outermost `jit`.
        self._nested = jax.jit(function)
        self.trace = self._alone.trace
        with jax.ensure_compile_time_eval():
            self._outermost = get_opaque_trace_state()

    def __call__(self, *arguments: Any) -> Any:
        return (self._alone if get_opaque_trace_state() == self._outermost else self._nested)(*arguments)
