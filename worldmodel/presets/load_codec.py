"""`worldmodel.load_codec`."""

import os
from collections.abc import Callable, Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float32

from parallel.mesh import BY_DATA, WHOLE, DeviceMesh
from worldmodel.codecs.pixels import as_levels
from worldmodel.converting.vae import open_codec
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import Precision, float_precision
from worldmodel.engine.actions import as_array
from worldmodel.engine.jitted import Jitted, isolated
from worldmodel.engine.model import Model
from worldmodel.engine.packing import Packing, Weights
from worldmodel.engine.placing import place
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.kernels.xla_options import compiler_options

MAX_SIDE = 8192


class LoadedCodec:
    """A codec alone. A model's takes its game's frames, and a published one takes any size."""

    def __init__(self, model: Model, mesh: DeviceMesh, precision: str, kernels: str) -> None:
        self.config, self.origin, self._mesh = model.config.codec, dict(model.origin), mesh
        self._spec, self._latent = model.config.spec, model.codec.latent
        self._cell = self.config.cell
        # A model's codec takes every player's view at once.
        self._views = 1 if self._cell else self._spec.players
        self._packing = Packing(model.config.abstract()["codec"], precision, mesh, None)
        self._weights, self._backend = self._packing.packed(model.codec), Backend.of(mesh, kernels, precision)
        options = compiler_options(mesh.platform, precision)
        self._encode, self._decode = (Jitted(self._in_turn(each), options) for each in (self._encoded, self._decoded))

    @isolated
    def encode(self, frames: Any) -> Array:
        """From uint8 `[n, height, width, 3]`."""
        frames, size = as_array(frames), (self._spec.height, self._spec.width)
        fits = frames.ndim == 4 and (self._is_modest(frames.shape, 1) if self._cell else frames.shape[1:3] == size)
        if frames.dtype != np.uint8 or not fits or frames.shape[3] != 3 or not len(frames):
            sides = f"height, width, 3], with sides up to {MAX_SIDE}" if self._cell else "{}, {}, 3]".format(*size)
            raise UserError(f"frames must be uint8 [n, {sides}. Got {frames.dtype} {list(frames.shape)}.")
        return self._run(self._encode, frames)

    @isolated
    def decode(self, latents: Any) -> Float32[Array, "n height width 3"]:
        """From 0 to 1. A published codec gives whole cells, so a side may be up to a cell longer than it was."""
        latents, wanted = as_array(latents), self._latent.shape[1:]
        fits = latents.shape[1:] == wanted
        if self._cell:
            fits = latents.shape[3:] == wanted[2:] and self._is_modest(latents.shape, self._cell)
        if not fits or not len(latents) or jnp.issubdtype(latents.dtype, jnp.integer) != bool(self._latent.levels):
            shape = ["rows", "columns", wanted[2]] if self._cell else wanted
            raise UserError(
                f"latents must be {self._latent.dtype} [n, {', '.join(map(str, shape))}], as encode gives them. "
                f"Got {latents.dtype} {list(latents.shape)}."
            )
        return self._run(self._decode, latents.astype(self._latent.dtype))

    def _is_modest(self, shape: tuple[int, ...], cell: int) -> bool:
        return all(0 < side * cell <= MAX_SIDE for side in shape[1:3])

    def _run(self, program: Jitted, views: Any) -> Array:
        count, together = len(views), self._views * self._mesh.data.size
        padded = views[np.minimum(np.arange(count + -count % together), count - 1)] if count % together else views
        results = program(self._weights, self._mesh.put(padded.reshape(-1, self._views, *views.shape[1:])))
        return results[:count] if count % together else results

    def _in_turn(self, function: Callable[[Any, Array], Array]) -> Callable[..., Array]:
        """One moment after another, so that memory doesn't grow with their number."""

        def per_device(weights: Weights, moments: Array) -> Array:
            codec = self._packing.unpacked(weights)
            with use_backend(self._backend):
                results = jax.lax.collapse(jax.lax.map(lambda each: function(codec, each), moments), 0, 2)
            return self._mesh.data.gather(results, along=0, total=len(results) * self._mesh.data.size)

        return self._mesh.shard_map(per_device, (WHOLE, BY_DATA), WHOLE)

    def _encoded(self, codec: Any, frame: Array) -> Array:
        return codec.encode(frame, self._mesh.space)

    def _decoded(self, codec: Any, latent: Array) -> Array:
        size = self._spec.height, self._spec.width
        height, width = (side * self._cell for side in latent.shape[1:3]) if self._cell else size
        strip = codec.decode(latent, self._mesh.space)[:, :, :width]
        return self._mesh.space.gather(as_levels(strip) / 255, along=1, total=height)


@isolated
def load_codec(
    source: str | os.PathLike[str],
    layout: str | None = None,
    *,
    devices: Sequence[Any] | None = None,
    mesh: Mesh | None = None,
    precision: Precision | None = None,
    kernels: str = "default",
) -> LoadedCodec:
    """The codec of a model, or Stable Diffusion's VAE or TAESD, from a folder or `hf://OWNER/NAME[@REVISION]`.

    `layout` may split each picture over `space`, and the pictures over `data`. The other arguments are those of `load`.
    """
    if precision not in (None, *get_args(Precision)):
        raise UserError(f"precision must be {' or '.join(get_args(Precision))}, not {precision!r}.")
    placed = place(layout, devices, mesh).for_space
    return LoadedCodec(open_codec(source), placed, precision or float_precision(placed.platform), kernels)
