"""Writes an export's folder. Everything goes in and out of its functions as flat lists, which need no package."""

import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from parallel.mesh import BY_DATA, WHOLE
from worldmodel.core.errors import UserError
from worldmodel.engine.model import Model
from worldmodel.engine.program import Program
from worldmodel.engine.variables import with_starts
from worldmodel.files import DRAFT, make_folder, require_unused, write_header

FORMAT_VERSION = 1
SCRIPT = pathlib.Path(__file__).with_name("play.py")
HEADER, FILES = "export.json", ("reset.jax", "step.jax", "weights.npz", "starts.npy", SCRIPT.name)
UNFINISHED = HEADER + DRAFT
# `jax.export` promises nothing for these across releases of JAX. They are what the GPU's kernels compile to.
GPU_KERNELS = (
    "__gpu$xla.gpu.triton",
    "triton_kernel_call_ffi",
    "mosaic_gpu_v2",
    "__cudnn$fmhaSoftmax",
    "__cudnn$fmhaScaleBiasSoftmax",
)


def export(model: Model, program: Program, worlds: int, out: epath.Path) -> None:
    """For the kind and number of devices that `program` has."""
    mesh, spec = program.mesh, model.config.spec
    if mesh.layout.split:
        raise UserError("A layout with + is two programs, and an export is one. Use one mesh, as in seq=4,space=4.")
    if worlds % mesh.data.size:
        raise UserError(f"{worlds} worlds can't be split over data={mesh.data.size}. Give --worlds a multiple of it.")
    # What a failed export left is written over.
    require_unused(out, "export", allowed=FILES if (out / UNFINISHED).exists() else ())
    weight_shapes, state_shapes, action = program.shapes(worlds)
    (weights, weight_tree), (state, state_tree) = map(jax.tree.flatten, (weight_shapes, state_shapes))

    def reset(weights: list[Any], frames: Any, seed: Any) -> list[Any]:
        no_actions = jnp.zeros((worlds, 0, *action.shape[1:]))
        unknown = jnp.full((worlds, 1, spec.players, len(spec.variables)), jnp.nan)
        known = with_starts(unknown, frames, model.starts, model.start_values) if spec.variables else None
        return jax.tree.leaves(program.begin(weight_tree.unflatten(weights), frames, no_actions, seed, known))

    def step(weights: list[Any], state: list[Any], action: Any) -> tuple[list[Any], Any]:
        after, frames = program.step(weight_tree.unflatten(weights), state_tree.unflatten(state), action)
        return jax.tree.leaves(after), frames

    first = jax.ShapeDtypeStruct((worlds, 1, *spec.frame_shape), jnp.uint8, sharding=mesh.sharding(BY_DATA))
    seed = jax.ShapeDtypeStruct((), jnp.uint32, sharding=mesh.sharding(WHOLE))
    allowed = [jax.export.DisabledSafetyCheck.custom_call(name) for name in GPU_KERNELS]
    files = {
        f"{function.__name__}.jax": jax.export.export(jax.jit(function), disabled_checks=allowed)(weights, *rest)
        for function, rest in ((reset, (first, seed)), (step, (state, action)))
    }
    make_folder(out)
    (out / UNFINISHED).write_bytes(b"")
    for name, exported in files.items():
        (out / name).write_bytes(bytes(exported.serialize()))
    with (out / "weights.npz").open("wb") as file:
        np.savez(file, *jax.tree.leaves(program.place(model.parts)))
    with (out / "starts.npy").open("wb") as file:
        np.save(file, model.starts)
    (out / SCRIPT.name).write_bytes(SCRIPT.read_bytes())
    about = {
        "spec": spec.to_json(),
        "options": program.options.given(),
        "jax": jax.__version__,
        "platform": mesh.platform,
        "devices": np.vectorize(jax.devices().index)(mesh.jax_mesh.devices).tolist(),
        "axes": mesh.jax_mesh.axis_names,
        "compiler_options": program.compiler_options,
    }
    if spec.variables:
        about["variables_at"] = [leaf is state_shapes.rows.variables for leaf in state].index(True)
    write_header(out / HEADER, FORMAT_VERSION, about)
    (out / UNFINISHED).unlink(missing_ok=True)
