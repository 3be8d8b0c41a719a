# pyright: reportMissingImports=false
"""The step in PyTorch, carrying on from a JAX engine's state."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from parallel.sequence import Seq
from worldmodel.codecs.autoencoder import Autoencoder
from worldmodel.core.errors import UserError
from worldmodel.core.sampler import Steering
from worldmodel.engine.model import Model
from worldmodel.engine.program import Program
from worldmodel.engine.state import State, next_keys
from worldmodel.layers.conditioning import from_rest
from worldmodel.models.dit.diffusion import DiT
from worldmodel.models.dit.network import noise_like
from worldmodel.models.dit.outputs import CLEAR_CHANGE
from worldmodel_peer.networks import Decoder, Network, as_tensor


class Peer:
    def __init__(self, model: Model, program: Program) -> None:
        codec, dit = model.codec, model.dynamics
        if not isinstance(codec, Autoencoder) or not isinstance(dit, DiT) or "prompts" in model.parts:
            raise UserError(
                "The PyTorch peer is written for the DiT and its autoencoder, with no prompts. Leave --peer out."
            )
        if dit.network.has_sketch and dit.network.sketch.rays:
            raise UserError("The PyTorch peer can't look up a sketch's plan of the level. Leave --peer out.")
        self.sampler = model.config.sampler(jax.device_put(model.parts), Seq())
        self.spec, self.device = dit.spec, "cpu" if program.mesh.platform == "cpu" else "cuda"
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UserError("PyTorch can't use this accelerator. Leave --peer out, or add --devices 1 for the CPU.")
        self.dtype, self.steps = getattr(torch, program.options.precision), program.options.steps
        self.network, self.decoder = Network(dit, self.device, self.dtype), Decoder(codec, self.device, self.dtype)
        self.signals = as_tensor([dit.signal_at(step, self.steps) for step in range(self.steps)], self.device)
        self.network.step_size = dit.step_size(self.steps)
        # JAX's float32 on a GPU is TensorFloat-32.
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.benchmark = True

    def finish(self, clean: Tensor, stillness: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        last = self.network.split(previous)
        is_still = (stillness > 0) & ((clean - last).square().mean((-2, -1)).sqrt() < CLEAR_CHANGE)
        latent = self.network.join(torch.where(is_still[..., None, None], last, clean))
        return latent.contiguous(), self.decoder(latent)

    def square_product(self, side: int) -> Callable[[], Any]:
        matrix = torch.randn(side, side, device=self.device, dtype=self.dtype)
        return lambda: (matrix @ matrix)[0, 0].item()


class Resumed:
    """A function from each action to its frames. The first has JAX's noise, so that the two can be compared.

    The worlds of `state` must have begun together, and played until their caches are full. Any variables are moved on
    for the first frame alone, by JAX, so PyTorch has a little less to do than the step.
    """

    def __init__(self, peer: Peer, state: State, compiled: bool) -> None:
        self._peer, rows = peer, _real_rows(state)
        self._rings, self._previous = self._rings_of(rows), as_tensor(rows.dynamics.previous, peer.device)
        self._last_action = as_tensor(from_rest(peer.spec, np.asarray(rows.dynamics.previous_action)), peer.device)
        self._frame = torch.tensor(np.asarray(rows.dynamics.frame[:1], np.int64), device=peer.device)
        self._first_noise = [as_tensor(noise_like(next_keys(rows.keys)[0], rows.dynamics.previous), peer.device)]
        self._start, self._before = self._previous, jax.tree.map(np.array, (rows.variables, rows.recent, rows.keys))
        self._features: np.ndarray | None = None
        parts: Any = peer.network.__call__, peer.finish
        self._pass, self._finish = (
            (torch.compile(part, fullgraph=True, dynamic=False) for part in parts) if compiled else parts
        )

    def _rings_of(self, rows: Any) -> Any:
        peer, config = self._peer, self._peer.network.config
        real = np.s_[:, : config.kv_heads, : (config.window + 1) * peer.network.grid.tokens]
        return [
            tuple(as_tensor(ring[real], peer.device, peer.dtype) for ring in pair)
            for pair in rows.dynamics.cache.layers
        ]

    def _conditions(self, action: Any) -> np.ndarray:
        if self._features is None:
            (variables, recent, keys), sampler = jax.device_put(self._before), self._peer.sampler
            steering = sampler.steered(Steering(action, variables=variables), action, recent, next_keys(keys)[0])
            self._features = np.asarray(sampler.channels.conditions(action, None, steering.variables))[
                ..., action.shape[-1] :
            ]
        return np.concatenate([action, self._features], axis=-1)

    @torch.no_grad()
    def __call__(self, action: np.ndarray) -> np.ndarray:
        peer, newest = self._peer, as_tensor(from_rest(self._peer.spec, self._conditions(action)), self._peer.device)
        noisy = peer.network.split(self._first_noise.pop() if self._first_noise else torch.randn_like(self._previous))
        given: Any = self._previous, torch.stack([self._last_action, newest], dim=1), self._frame, self._rings
        clean, stillness = self._pass(noisy, peer.signals[0], *given)
        for before, signal in zip(peer.signals[:-1], peer.signals[1:], strict=True):
            noisy = torch.lerp(noisy, clean, (signal - before) / (1 - before))
            clean, stillness = self._pass(noisy, signal, *given)
        self._previous, frames = self._finish(clean, stillness, self._previous)
        self._last_action, self._frame = newest, self._frame + 1
        return frames.cpu().numpy()

    def error(self, state: State) -> float:
        """After one frame, against JAX's `state`: the larger relative error, of the latent's change or the newest keys.

        Frames alone would hide a fault, since random weights change the picture so little.
        """
        rows, network = _real_rows(state), self._peer.network
        pairs = [(self._previous - self._start, as_tensor(rows.dynamics.previous, self._peer.device) - self._start)]
        slot = (int(self._frame) - 1) % (network.config.window + 1) * network.grid.tokens
        newest = np.s_[:, :, slot : slot + network.grid.tokens]
        pairs += [
            (mine[0][newest], theirs[0][newest]) for mine, theirs in zip(self._rings, self._rings_of(rows), strict=True)
        ]
        return max(
            float((mine - theirs).float().abs().sum() / (theirs.float().abs().sum() + 1e-9)) for mine, theirs in pairs
        )


def _real_rows(state: State) -> Any:
    return jax.tree.map(lambda array: array[: state.worlds], state.rows)
