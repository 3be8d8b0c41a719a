"""A store's frames as latents, encoded once and kept in the run. Each host encodes some of the parts."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import grain
import jax
import numpy as np
from etils import epath

from parallel import hosts
from parallel.axis import Axis
from parallel.layout import Layout
from parallel.mesh import BY_DATA, WHOLE, DeviceMesh
from worldmodel.core.codec import Codec
from worldmodel.core.errors import UserError
from worldmodel.core.tracking import VARIABLES
from worldmodel.data.captions import LINE, lines_of, with_caption_dropout
from worldmodel.data.outcomes import ENDS, REWARDS, outcomes
from worldmodel.data.sequence_writer import STEPS_PER_PART, SequenceWriter
from worldmodel.data.sequences import SequenceReader, finished_parts
from worldmodel.data.store import Episodes
from worldmodel.data.variables import values_in
from worldmodel.engine import distributed
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.weights_file import digest_of
from worldmodel.files import make_folder, read_header, write_header
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.progress import progress_bar
from worldmodel.training.objective import stored_dtype

FORMAT_VERSION = 1
HEADER = "latents.json"
# How many pixels a chip encodes at a time. An accelerator needs many to be kept busy.
CPU_PIXELS, ACCELERATOR_PIXELS = 200_000, 3_200_000
# Enough for the hosts of a large slice to have one each.
FEWEST_PARTS = 64


def encode_store(
    store: Episodes, config: ModelConfig, codec: Codec, folder: epath.Path, mesh: DeviceMesh
) -> SequenceReader:
    """Encodes the parts that `folder` doesn't hold yet."""
    parts = _parts(store.reader.lengths)
    distributed.on_host_0(lambda: _claim(folder, codec))
    distributed.on_each_host(lambda: _encode_own_parts(store, config, codec, folder, parts, mesh))
    return distributed.on_each_host(lambda: SequenceReader(folder))


def _parts(lengths: list[int]) -> list[list[int]]:
    """Each one's episodes. They follow from the store alone, so any number of hosts can finish what others began."""
    frames = min(STEPS_PER_PART, math.ceil(sum(lengths) / FEWEST_PARTS))
    starts = np.cumsum([0, *lengths]) // frames
    return [list(episodes) for _, episodes in itertools.groupby(range(len(lengths)), starts.__getitem__)]


def _claim(folder: epath.Path, codec: Codec) -> None:
    digest, way_out = digest_of(codec), f"Delete {folder}, and the store is encoded again."
    if not (folder / HEADER).exists() and not finished_parts(folder):
        make_folder(folder)
        write_header(folder / HEADER, FORMAT_VERSION, {"codec": digest})
    if not (folder / HEADER).exists():
        raise UserError(f"{folder / HEADER} is missing. {way_out}")
    with read_header(folder / HEADER, FORMAT_VERSION, way_out) as header:
        if header["codec"] != digest:
            raise UserError(f"The latents in {folder} were made by another codec. {way_out}")


def _encode_own_parts(
    store: Episodes, config: ModelConfig, codec: Codec, folder: epath.Path, parts: list[list[int]], mesh: DeviceMesh
) -> None:
    missing = sorted(set(range(hosts.index(), len(parts), hosts.count())) - finished_parts(folder))
    if not missing:
        return
    episodes, devices = [episode for part in missing for episode in parts[part]], mesh.jax_mesh.local_devices
    encoder = _encoder(store, config, codec, DeviceMesh(Layout(len(devices)), devices))
    # Reading and encoding run ahead of the writing. Virtual devices need the cores for themselves.
    ahead = grain.ReadOptions(num_threads=1 if mesh.platform == "cpu" else 4, prefetch_buffer_size=4)
    encoded, done = iter(grain.MapDataset.source(episodes).map(encoder).to_iter_dataset(ahead)), itertools.count(1)
    with (
        contextlib.closing(encoded),
        progress_bar("encoding", len(episodes), quiet=not distributed.is_host_0()) as report,
    ):
        for part in missing:
            with SequenceWriter(folder, part) as writer:
                for _ in parts[part]:
                    writer.append(next(encoded))
                    report(next(done), "")


def _encoder(
    store: Episodes, config: ModelConfig, codec: Codec, mesh: DeviceMesh
) -> Callable[[int], dict[str, np.ndarray]]:
    captioned = config.channels.prompt > 0
    lengths, kept = store.reader.lengths, ["actions", REWARDS, ENDS, *[LINE] * captioned]
    tracker = config.tracker
    weights, structure = jax.tree.flatten(jax.device_put(codec, mesh.sharding(WHOLE)))
    pixels = CPU_PIXELS if mesh.platform == "cpu" else ACCELERATOR_PIXELS
    size = mesh.data.size * min(max(lengths), max(1, pixels // math.prod(store.spec.frame_shape[:3])))

    def per_device(weights: list[jax.Array], inputs: tuple[jax.Array, ...]) -> jax.Array:
        whole: Any = structure.unflatten(weights)
        with use_backend(Backend.of(mesh, "none", "float32")):
            return jax.vmap(lambda *each: whole.encode_recorded(*each, Axis()))(*inputs).astype(
                stored_dtype(codec.latent)
            )

    encode = jax.jit(mesh.shard_map(per_device, (WHOLE, BY_DATA), BY_DATA))

    def piece(episode: int, start: int) -> dict[str, np.ndarray]:
        arrays = store.reader.read(episode, start, min(start + size, lengths[episode]))
        count = len(arrays["frames"])
        padded = jax.tree.map(lambda each: np.resize(each, (size, *each.shape[1:])), config.codec.recorded(arrays))
        latents = np.asarray(encode(weights, padded))[:count]
        values = {VARIABLES: values_in(arrays, tracker.variables, store.spec.players)} if tracker else {}
        return {"latents": latents} | {name: arrays[name] for name in kept if name in arrays} | values

    def encoded(episode: int) -> dict[str, np.ndarray]:
        pieces = [piece(episode, start) for start in range(0, lengths[episode], size)]
        arrays = {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}
        moves = lengths[episode] - 1
        if tracker:
            arrays[VARIABLES] = tracker.over(arrays[VARIABLES])
        if captioned:
            arrays[LINE] = with_caption_dropout(
                arrays, lines_of(store.reader.notes[episode]), moves, store.spec.fps, episode
            )
        return arrays | outcomes(arrays, moves, store.spec.players)

    return encoded
