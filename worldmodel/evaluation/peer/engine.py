# pyright: reportMissingImports=false
"""The step in PyTorch, carrying on from a JAX engine's state."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from worldmodel.codecs.autoencoder import Autoencoder
from worldmodel.engine.model import Model
from worldmodel.engine.program import Program, State, next_keys
from worldmodel.errors import UserError
from worldmodel.evaluation.peer.networks import Decoder, Network, as_tensor
from worldmodel.models.dit.diffusion import CLEAR_CHANGE, DiT, noise_like


class Peer:
    def __init__(self, model: Model, program: Program) -> None:
        codec, dit = model.networks
        if not isinstance(codec, Autoencoder) or not isinstance(dit, DiT):
            raise UserError("The PyTorch peer is written for the DiT and its autoencoder. Leave --peer out.")
        self.device = "cpu" if program.chips.platform == "cpu" else "cuda"
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UserError("PyTorch can't use this accelerator. Leave --peer out, or add --devices 1 for the CPU.")
        self.dtype, self.steps = getattr(torch, program.precision), program.steps
        self.network, self.decoder = Network(dit, self.device, self.dtype), Decoder(codec, self.device, self.dtype)
        self.signals = as_tensor([dit.signal_at(step, self.steps) for step in range(self.steps)], self.device)
        # JAX's float32 on a GPU is TensorFloat-32.
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.benchmark = True

    def finish(self, clean: Tensor, stillness: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        last = self.network.split(previous)
        is_still = (stillness > 0) & ((clean - last).square().mean((-2, -1)).sqrt() < CLEAR_CHANGE)
        latent = self.network.join(torch.where(is_still[..., None, None], last, clean))
        return latent.contiguous(), self.decoder(latent)

    def resume(self, state: State, compiled: bool) -> Callable[[np.ndarray], np.ndarray]:
        """A function from each action to its frames. The first has JAX's noise, so that the two can be compared.

        The worlds must have begun together, and played until their caches are full.
        """
        config, tokens, worlds = self.network.config, self.network.grid.tokens, state.worlds
        rows: Any = jax.tree.map(lambda array: array[:worlds], state.rows)
        real = np.s_[:, : config.kv_heads, : (config.window + 1) * tokens]
        rings = [
            tuple(as_tensor(ring[real], self.device, self.dtype) for ring in pair) for pair in rows[0].cache.layers
        ]
        previous, last_action = (as_tensor(each, self.device) for each in (rows[0].previous, rows[0].previous_action))
        frame = torch.tensor(np.asarray(rows[0].frame[:1], np.int64), device=self.device)
        first_noise = [as_tensor(noise_like(next_keys(rows.keys)[0], rows[0].previous), self.device)]
        parts: Any = self.network.__call__, self.finish
        one_pass, finish = (torch.compile(part, fullgraph=True, dynamic=False) for part in parts) if compiled else parts

        @torch.no_grad()
        def next_frame(action: np.ndarray) -> np.ndarray:
            nonlocal previous, last_action, frame
            newest = as_tensor(action, self.device)
            noisy = self.network.split(first_noise.pop() if first_noise else torch.randn_like(previous))
            given: Any = previous, torch.stack([last_action, newest], dim=1), frame, rings
            clean, stillness = one_pass(noisy, self.signals[0], *given)
            for before, signal in zip(self.signals[:-1], self.signals[1:], strict=True):
                noisy = torch.lerp(noisy, clean, (signal - before) / (1 - before))
                clean, stillness = one_pass(noisy, signal, *given)
            previous, frames = finish(clean, stillness, previous)
            last_action, frame = newest, frame + 1
            return frames.cpu().numpy()

        return next_frame

    def square_product(self, side: int) -> Callable[[], Any]:
        matrix = torch.randn(side, side, device=self.device, dtype=self.dtype)
        return lambda: (matrix @ matrix)[0, 0].item()
