"""A store's frames as latents, encoded once and kept in the run."""

import jax
import numpy as np
from etils import epath

from parallel.axis import Axis
from parallel.layout import BY_DATA, WHOLE, Chips
from worldmodel.codecs.protocol import Codec
from worldmodel.data.sequences import SequenceReader, SequenceWriter
from worldmodel.data.store import Episodes
from worldmodel.progress import progress_bar

FRAMES_PER_CHIP = 16


def encode_store(store: Episodes, codec: Codec, folder: epath.Path, chips: Chips) -> SequenceReader:
    """Encodes the episodes that `folder` doesn't hold yet."""
    folder.mkdir(parents=True, exist_ok=True)
    lengths, done = store.reader.lengths, len(SequenceReader(folder).lengths)
    if done < len(lengths):
        weights, structure = jax.tree.flatten(jax.device_put(codec, chips.sharding(WHOLE)))
        size = FRAMES_PER_CHIP * chips.data.size

        def on_chip(weights: list[jax.Array], frames: jax.Array) -> jax.Array:
            return jax.vmap(lambda frame: structure.unflatten(weights).encode(frame, Axis()))(frames)

        encode = jax.jit(chips.on_each(on_chip, (WHOLE, BY_DATA), BY_DATA))

        def piece(episode: int, start: int) -> dict[str, np.ndarray]:
            arrays = store.reader.read(episode, start, min(start + size, lengths[episode]))
            count = len(arrays["frames"])
            latents = np.asarray(encode(weights, np.resize(arrays["frames"], (size, *store.spec.frame_shape))))[:count]
            halved = latents.astype(np.float16) if latents.dtype.kind == "f" else latents
            return {"latents": halved, "actions": arrays["actions"]}

        with SequenceWriter(folder) as writer, progress_bar("encoding", len(lengths), done) as report:
            for episode in range(done, len(lengths)):
                pieces = [piece(episode, start) for start in range(0, lengths[episode], size)]
                writer.append({name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]})
                report(episode + 1, "")
    return SequenceReader(folder)
