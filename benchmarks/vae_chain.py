"""The HBM bytes of a VAE's chain of upsample, convolution, group norm and SiLU: apart, by XLA, and with our kernels.

They are the operands and results of every instruction that the chip's own compiler makes, for the three chains of
Stable Diffusion's decoder at 720×480 in bfloat16. A TPU's kernel is also counted from its blocks, with no compiler.

With the cuda or tpu extra: python benchmarks/vae_chain.py h100:1
"""

import functools
import os
import re
import sys
from typing import Any

import jax
import jax.numpy as jnp
from kernel_costs import image, narrow, wide

from parallel.axis import Axis
from parallel.hlo import ENTRY, read_program
from parallel.layout import Layout
from parallel.mesh import WHOLE, DeviceMesh
from parallel.slices import Slice
from parallel.spatial import Strips
from worldmodel.kernels import doubling, upsample_moments
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.kernels.convolution import direct
from worldmodel.kernels.xla_options import compiler_options
from worldmodel.layers.group_norm import group_normed

CHAINS = (60, 90, 512), (120, 180, 512), (240, 360, 256)


def normed(features: Any, scale: Any, shift: Any, moments: Any = None) -> Any:
    return group_normed(features, Strips(Axis(), features.shape[1]), 32, 1e-6, scale, shift, moments)


def chain(first: Any, above: Any, strip: Any, below: Any, weights: Any, bias: Any, scale: Any, shift: Any) -> Any:
    features, moments = first(above, strip, below, jnp.ones(strip.shape[1]), weights, bias)
    return jax.nn.silu(normed(features, scale, shift, moments))


def moved(where: Slice, function: Any, *operands: Any) -> int:
    mesh = DeviceMesh(Layout(), where.described()[:1])

    def per_device(*operands: Any) -> Any:
        with use_backend(Backend(mesh.platform, precision="bfloat16")):
            return function(*operands)

    program = jax.jit(
        mesh.shard_map(per_device, WHOLE, WHOLE), compiler_options=compiler_options(mesh.platform, "bfloat16")
    )
    text = program.lower(*(each.update(sharding=mesh.sharding(WHOLE)) for each in operands)).compile().as_text()
    free = re.compile("parameter|constant|bitcast|.*tuple.*|.*-done")
    working = [each for each in read_program(text)[ENTRY] if not free.fullmatch(each.operation)]
    return sum(buffer.size for each in working for buffer in (*each.operands, *each.results) if buffer.in_hbm)


def from_blocks(*operands: Any) -> int:
    """The TPU kernel's own count, which a test holds to its blocks, and then one pass over its result."""
    traced = jax.make_jaxpr(functools.partial(chain, functools.partial(upsample_moments.on_tpu, interpret=False)))(
        *operands
    )
    return int(re.findall(r"bytes_accessed=(\d+)", str(traced))[0]) + 2 * 2 * traced.out_avals[0].size


def main(where: Slice) -> None:
    kernels = upsample_moments.OP.kernels_on("tpu" if where.described()[0].platform == "tpu" else "gpu")
    print("| MB | Apart | XLA |", *(f"`{each.backend}` |" for each in kernels), "TPU, from its blocks |")
    for rows, columns, channels in CHAINS:
        small, weights, vector = image(rows, columns, channels), narrow(3, 3, channels, channels), wide(channels)
        large, with_halo = (narrow(1, 2 * rows + more, 2 * columns, channels) for more in (0, 2))
        steps = (doubling.doubled, *small), (direct, with_halo, weights, vector), (normed, large, vector, vector)
        apart, operands = (
            sum(moved(where, *each) for each in (*steps, (jax.nn.silu, large))),
            [*small, weights, *[vector] * 3],
        )
        firsts = [upsample_moments.reference, *(functools.partial(each.run, interpret=False) for each in kernels)]
        fused = [*(moved(where, functools.partial(chain, each), *operands) for each in firsts), from_blocks(*operands)]
        cells = [f"{apart / 1e6:.0f}", *(f"{each / 1e6:.0f} ({1 - each / apart:.0%} fewer)" for each in fused)]
        print(f"| {2 * columns}×{2 * rows}×{channels} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    where = Slice.parse(sys.argv[1])
    if any(os.environ.get(name) != value for name, value in where.environment().items()):
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | where.environment())
    main(where)
