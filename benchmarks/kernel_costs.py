"""Compiles each kernel for a TPU, at one chip's share of `race-720` on eight, and prints its bytes and cycles.

Bytes add up the operands and results of every instruction, with the padding of their tiles. "Op by op" compiles each
operation of the chain by itself. Bundles are the instructions that the compiler schedules, at best one a cycle, and
cycles are what `plan` charges.

With the tpu extra: python benchmarks/kernel_costs.py v5e:2x4
"""

import functools
import os
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Format, Layout

from parallel.compiled import CompiledModel
from parallel.hlo import ENTRY, read_program
from parallel.instructions import Instructions
from parallel.slices import Slice
from worldmodel.kernels import attention, norm_silu, qk_rotary, regroup, residual_block, residual_norm, upsample_conv
from worldmodel.kernels.blocks import unit_rms
from worldmodel.kernels.convolution import direct
from worldmodel.kernels.doubling import doubled as doubled_image

# Marks an operation of the op-by-op form, which is compiled by itself.
Op = Callable[..., Any]


def norm_and_silu(op: Op, image: Any, scale: Any, shift: Any) -> Any:
    return op(jax.nn.silu, op(lambda x, a, b: (unit_rms(x) * a + b).astype(x.dtype), image, scale, shift))


def upsample_ops(op: Op, above: Any, strip: Any, below: Any, weights: Any, vectors: Any) -> Any:
    doubled = op(doubled_image, above, strip, below)
    return norm_and_silu(op, op(direct, doubled, weights, vectors[0]), *vectors[1:])


def block_ops(op: Op, above: Any, strip: Any, below: Any, _: Any, weights: Any, mix: Any, vectors: Any) -> Any:
    entering = norm_and_silu(op, jnp.concatenate([above, strip, below], axis=1), *vectors[:2])
    inner = norm_and_silu(op, op(direct, entering, weights, vectors[2]), *vectors[3:5])
    return op(jnp.add, strip, op(jnp.matmul, inner, mix))


def residual_norm_ops(op: Op, stream: Any, update: Any, modulation: Any) -> Any:
    normed = op(unit_rms, op(lambda x, y, gate: x + gate * y, stream, update, modulation[:, 0]))
    return op(lambda x, by: (x * (1 + by[:, 1]) + by[:, 2]).astype(update.dtype), normed, modulation)


def rotary_ops(op: Op, projected: Any, cosine: Any, sine: Any, gain: Any) -> Any:
    def turn(heads: Any, cosine: Any, sine: Any) -> Any:
        first, second = jnp.split(heads, 2, axis=-1)
        return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], -1).astype(heads.dtype)

    heads = op(lambda x: x.reshape(x.shape[1], -1, 3, len(gain)).transpose(2, 1, 0, 3), projected)
    return op(turn, op(lambda x, gain: (unit_rms(x) * gain).astype(x.dtype), heads[:2], gain), cosine, sine)


def attention_ops(op: Op, queries: Any, keys: Any, values: Any, _: Any) -> Any:
    return op(jnp.matmul, op(jax.nn.softmax, op(lambda q, k: q @ k.mT, queries, keys)), values)


def regroup_ops(op: Op, parts: Any) -> Any:
    padded = op(lambda x: jnp.pad(x[0], ((0, 0), (0, 384))), parts)
    return op(lambda x: x.reshape(len(x), 8, -1).swapaxes(0, 1), padded)


def narrow(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16)


def wide(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def image(rows: int, columns: int, channels: int) -> list[jax.ShapeDtypeStruct]:
    return [narrow(1, height, columns, channels) for height in (1, rows, 1)]


RING, LENGTH, TURN = narrow(1, 4, 6912, 64), jax.ShapeDtypeStruct((1,), jnp.int32), wide(1, 1408, 32)
# The title, the kernel's module, its settings, the op-by-op form and the operands.
CASES = [
    *(
        (f"{c} to {o} channels", upsample_conv, {}, upsample_ops, [*image(r, w, c), narrow(3, 3, c, o), wide(3, o)])
        for r, w, c, o in ((8, 90, 512, 512), (16, 180, 512, 256), (32, 360, 256, 128))
    ),
    *(
        (
            f"{c} channels",
            residual_block,
            {},
            block_ops,
            [*image(r, w, c), wide(r + 2), narrow(3, 3, c, c), narrow(c, c), wide(6, c)],
        )
        for r, w, c in ((16, 180, 512), (64, 720, 128))
    ),
    ("", norm_silu, {}, norm_and_silu, [narrow(1, 64, 720, 128), wide(128), wide(128)]),
    ("", residual_norm, {}, residual_norm_ops, [wide(1, 176, 1920), narrow(1, 176, 1920), wide(1, 3, 1920)]),
    ("", qk_rotary, {"group": 1}, rotary_ops, [narrow(1, 1408, 768), TURN, TURN, wide(64)]),
    ("", regroup, {"count": 8, "width": 768}, regroup_ops, [narrow(1, 176, 5760)]),
    ("", attention, {}, attention_ops, [narrow(1, 4, 1408, 64), RING, RING, LENGTH]),
]


def compiled(where: Slice, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The compiler chooses the layouts of what goes in and out, as it does within the step."""
    free = Format(Layout.AUTO, jax.sharding.SingleDeviceSharding(where.described()[0]))
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in operands]
    return jax.jit(function, in_shardings=free, out_shardings=free).lower(*shapes).compile()


def moved(where: Slice, program: Any) -> np.ndarray:
    """Bytes to and from HBM; bytes that the instructions touch, in VMEM too; and the estimated seconds."""
    in_hbm = touched = 0
    for each in read_program(program.as_text())[ENTRY]:
        if each.operation.endswith("-start"):
            # Its results are the whole source, the part that is copied, and a flag.
            in_hbm += min(buffer.size for buffer in each.results[:2]) * sum(
                buffer.in_hbm for buffer in each.results[:2]
            )
        elif (
            not re.fullmatch("parameter|constant|bitcast|.*tuple.*|.*-done", each.operation)
            and "ConcatBitcast" not in each.attributes
        ):
            in_hbm += sum(buffer.size for buffer in (*each.operands, *each.results) if buffer.in_hbm)
            touched += sum(buffer.size for buffer in (*each.operands, *each.results))
    return np.array([in_hbm, touched, CompiledModel(program.as_text(), where, [0], ["all"]).stages["all"].seconds])


def op_by_op(where: Slice, chain: Callable[..., Any], operands: Sequence[Any]) -> np.ndarray:
    parts = []

    def op(function: Callable[..., Any], *arguments: Any) -> Any:
        parts.append((function, arguments))
        return function(*arguments)

    jax.eval_shape(functools.partial(chain, op), *operands)
    return np.sum([moved(where, compiled(where, *part)) for part in parts], axis=0)


def bundles(dump: pathlib.Path, name: str, traced: Any) -> int:
    """The longest stretch between branches is the kernel's body. The rest runs once for each line of its grid."""
    grid = [int(side) for side in re.findall(r"\d+", re.findall(r"grid=\(([^)]*)\)", str(traced))[0])]
    files = [file for file in dump.glob(f"*{name}*final_bundles.txt") if "analysis" not in file.name]
    branches = re.findall(r"^ *(0x[0-9a-f]+).*sbr\.rel", max(files).read_text(), re.MULTILINE)
    places = np.array([0, *(int(address, 16) for address in branches)])
    body = np.diff(places).max()
    return int(np.prod(grid) * body + np.prod(grid[:-1]) * (places[-1] - body))


def main(where: Slice, dump: pathlib.Path) -> None:
    print(
        "Kernel | HBM MB: op by op, XLA, kernel | Fewer | With VMEM: XLA, kernel | µs: XLA, kernel | Bundles | Cycles"
    )
    for title, module, settings, chain, operands in CASES:
        name = module.__name__.rpartition(".")[2]
        kernel = functools.partial(module.on_tpu, interpret=False, **settings)
        program = compiled(where, kernel, operands)
        counted = bundles(dump, name.replace("attention", "splash"), jax.make_jaxpr(kernel)(*operands))
        text = read_program(program.as_text())
        calls = [each for each in text[ENTRY] if "tpu_custom_call" in each.attributes]
        price = sum(Instructions(text, where, {}).priced(each)[0].busy for each in calls)
        fused = compiled(where, functools.partial(module.reference, **settings), operands)
        apart, by_xla, ours = op_by_op(where, chain, operands), moved(where, fused), moved(where, program)
        cells = [
            f"`{name}` {title}".strip(),
            *(f"{each[0] / 1e6:.2f}" for each in (apart, by_xla, ours)),
            f"{1 - ours[0] / apart[0]:.0%}",
            *(f"{each[1] / 1e6:.1f}" for each in (by_xla, ours)),
            *(f"{each[2] * 1e6:.0f}" for each in (by_xla, ours)),
        ]
        print("|", " | ".join([*cells, f"{counted:,}", f"{price * where.device.clock:,.0f}"]), "|", flush=True)


if __name__ == "__main__":
    where = Slice.parse(sys.argv[1])
    if len(sys.argv) > 2:
        main(where, pathlib.Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            flags = f"--xla_jf_dump_to={folder} --xla_jf_dump_llo_text --xla_jf_dump_llo_pass_label_regex=final_bundles"
            environment = os.environ | where.environment() | {"LIBTPU_INIT_ARGS": flags}
            sys.exit(subprocess.run([sys.executable, *sys.argv, folder], env=environment).returncode)
