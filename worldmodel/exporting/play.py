"""Plays the model in this folder, with some controls held. It needs only `pip install jax flatbuffers`."""

import argparse
import json
import pathlib

import jax
import numpy as np
from jax import export

folder = pathlib.Path(__file__).parent
about = json.loads((folder / "export.json").read_text())
controls = {control["name"]: control for control in about["spec"]["controls"]}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", help="a .npy file for uint8 [frames, worlds, players, height, width, 3]")
parser.add_argument("frames", type=int)
parser.add_argument("held", nargs="*", default=[], help=", ".join(controls).replace("%", "%%"))
given = parser.parse_args()
if unknown := set(given.held) - set(controls):
    parser.error(f"there is no control {unknown.pop()!r}. Choose from: {', '.join(controls)}")
count = np.max(about["devices"]) + 1
if jax.default_backend() != about["platform"] or jax.device_count() < count:
    parser.error(f"this export needs {count} {about['platform']} device(s). On a CPU, set JAX_NUM_CPU_DEVICES={count}")

reset, step = (export.deserialize(bytearray((folder / f"{name}.jax").read_bytes())) for name in ("reset", "step"))

mesh = jax.sharding.Mesh(np.array(jax.devices())[np.array(about["devices"])], about["axes"])
with np.load(folder / "weights.npz") as file:
    # NumPy's files have no name for bfloat16, so the types come from the artefact.
    places = zip(file.values(), step.in_avals, step.in_shardings_jax(mesh), strict=False)
    weights = [jax.device_put(array.view(wanted.dtype), sharding) for array, wanted, sharding in places]

values = [control["high" if name in given.held else "rest"] for name, control in controls.items()]
action = np.broadcast_to(np.array(values, np.float32), step.in_avals[-1].shape)
starts = np.load(folder / "starts.npy")

state = jax.jit(reset.call)(weights, starts[np.arange(len(action)) % len(starts), None], np.uint32(0))
next_frame = jax.jit(step.call, donate_argnums=1, compiler_options=about["compiler_options"])
video = []
for _ in range(given.frames):
    state, frames = next_frame(weights, state, action)
    video.append(np.asarray(frames))
np.save(given.out, video)
for number, variable in enumerate(about["spec"].get("variables", [])):
    print(variable["name"], np.asarray(state[about["variables_at"]])[:, :, 0, number].tolist())
