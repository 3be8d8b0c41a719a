"""Plays the model in this folder. It needs only `pip install jax flatbuffers`.

python play.py OUT.npy FRAMES [CONTROL ...]    holds those controls, and saves uint8 [frames, worlds, players, H, W, 3]
"""

import json
import pathlib
import sys

import jax
import numpy as np
from jax import export

folder, (out, count, *held) = pathlib.Path(__file__).parent, sys.argv[1:]
about = json.loads((folder / "export.json").read_text())
reset, step = (export.deserialize(bytearray((folder / f"{name}.jax").read_bytes())) for name in ("reset", "step"))

mesh = jax.sharding.Mesh(np.array(jax.devices())[np.array(about["devices"])], about["axes"])
with np.load(folder / "weights.npz") as file:
    # NumPy's files have no name for bfloat16, so the types come from the artefact.
    places = zip(file.values(), step.in_avals, step.in_shardings_jax(mesh), strict=False)
    weights = [jax.device_put(array.view(wanted.dtype), sharding) for array, wanted, sharding in places]

controls = {control["name"]: control for control in about["spec"]["controls"]}
values = {name: control["rest"] for name, control in controls.items()} | {name: controls[name]["high"] for name in held}
action = np.broadcast_to(np.array(list(values.values()), np.float32), step.in_avals[-1].shape)
starts = np.load(folder / "starts.npy")

state = jax.jit(reset.call)(weights, starts[np.arange(len(action)) % len(starts), None], np.uint32(0))
next_frame = jax.jit(step.call, donate_argnums=1, compiler_options=about["compiler_options"])
video = []
for _ in range(int(count)):
    state, frames = next_frame(weights, state, action)
    video.append(np.asarray(frames))
np.save(out, video)
