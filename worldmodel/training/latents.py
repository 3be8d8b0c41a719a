"""A store's frames as latents, encoded once and kept in the run."""

import math

import grain
import jax
import numpy as np
from etils import epath

from parallel.axis import Axis
from parallel.layout import BY_DATA, WHOLE, Chips
from worldmodel.codecs.protocol import Codec
from worldmodel.data.sequences import SequenceReader, SequenceWriter
from worldmodel.data.store import Episodes
from worldmodel.progress import progress_bar

# How many pixels a chip encodes at a time. An accelerator needs many to be kept busy.
CPU_PIXELS, ACCELERATOR_PIXELS = 200_000, 3_200_000


def encode_store(store: Episodes, codec: Codec, folder: epath.Path, chips: Chips) -> SequenceReader:
    """Encodes the episodes that `folder` doesn't hold yet."""
    folder.mkdir(parents=True, exist_ok=True)
    lengths, done = store.reader.lengths, len(SequenceReader(folder).lengths)
    if done < len(lengths):
        weights, structure = jax.tree.flatten(jax.device_put(codec, chips.sharding(WHOLE)))
        pixels = CPU_PIXELS if chips.platform == "cpu" else ACCELERATOR_PIXELS
        per_chip = min(max(lengths), max(1, pixels // math.prod(store.spec.frame_shape[:3])))
        size = per_chip * chips.data.size

        def on_chip(weights: list[jax.Array], frames: jax.Array) -> jax.Array:
            latents = jax.vmap(lambda frame: structure.unflatten(weights).encode(frame, Axis()))(frames)
            return latents.astype(np.float16) if latents.dtype.kind == "f" else latents

        encode = jax.jit(chips.on_each(on_chip, (WHOLE, BY_DATA), BY_DATA))

        def piece(episode: int, start: int) -> dict[str, np.ndarray]:
            arrays = store.reader.read(episode, start, min(start + size, lengths[episode]))
            count = len(arrays["frames"])
            latents = np.asarray(encode(weights, np.resize(arrays["frames"], (size, *store.spec.frame_shape))))[:count]
            return {"latents": latents, "actions": arrays["actions"]}

        def encoded(episode: int) -> dict[str, np.ndarray]:
            pieces = [piece(episode, start) for start in range(0, lengths[episode], size)]
            return {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}

        # Reading and encoding run ahead of the writing. Virtual devices need the cores for themselves.
        ahead = grain.ReadOptions(num_threads=1 if chips.platform == "cpu" else 4, prefetch_buffer_size=4)
        episodes = grain.MapDataset.range(done, len(lengths)).map(encoded).to_iter_dataset(ahead)
        with SequenceWriter(folder) as writer, progress_bar("encoding", len(lengths), done) as report:
            for finished, arrays in enumerate(episodes, done + 1):
                writer.append(arrays)
                report(finished, "")
    return SequenceReader(folder)
