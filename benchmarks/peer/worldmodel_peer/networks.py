# pyright: reportMissingImports=false
"""One pass of the DiT, and the decoder, with the same weights and cache as the JAX ones."""

from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from worldmodel.core.parameters import named_weights
from worldmodel.kernels.blocks import EPSILON
from worldmodel.layers.conditioning import FREQUENCIES
from worldmodel.layers.resample import catmull_rom
from worldmodel.layers.rotary import TIME_PERIOD, rotary_angles
from worldmodel.models.dit.network import SOFTENING
from worldmodel.models.dit.outputs import SKETCHED_CHANGE
from worldmodel.models.sketch import COSINES, cosines

Rings = list[tuple[Tensor, Tensor]]


def as_tensor(array: Any, device: str, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32), device=device).to(dtype)


class Ported:
    """A JAX module's weights by their dotted paths, laid out as PyTorch likes them."""

    def __init__(self, module: Any, device: str, dtype: torch.dtype) -> None:
        self.dtype, self.weights = dtype, {}
        for name, weight in named_weights(module).items():
            tensor = as_tensor(weight, device, dtype if name.endswith((".weights", ".bias")) else torch.float32)
            if name.endswith((".convolution.weights", "enter.0.weights")):
                tensor = tensor.reshape(3, 3, -1, tensor.shape[1]).permute(3, 2, 0, 1)
                self.weights[name] = tensor.contiguous(memory_format=torch.channels_last)
            else:
                self.weights[name] = tensor.T.contiguous() if tensor.ndim == 2 else tensor

    def dense(self, name: str, rows: Tensor) -> Tensor:
        return functional.linear(rows.to(self.dtype), self.weights[f"{name}.weights"], self.weights.get(f"{name}.bias"))


class Decoder(Ported):
    def __init__(self, codec: Any, device: str, dtype: torch.dtype) -> None:
        super().__init__(codec, device, dtype)
        self.config, self.spec = codec.config, codec.spec

    def __call__(self, latent: Tensor) -> Tensor:
        views = latent.flatten(0, 1) * self.weights["latent_scale"] + self.weights["latent_mean"]
        features = self._convolve("decoder.enter.0", views.to(self.dtype))
        for level in range(len(self.config.decoder_widths)):
            if level:
                doubled = functional.interpolate(features.permute(0, 3, 1, 2), scale_factor=2).permute(0, 2, 3, 1)
                name = f"decoder.enter.{level}"
                features = self._norm_silu(f"{name}.after", self._convolve(f"{name}.convolution", doubled))
            for block in range(self.config.decoder_blocks):
                name = f"decoder.levels.{level}.{block}"
                inner = self._convolve(f"{name}.convolution", self._norm_silu(f"{name}.before", features))
                features = features + self.dense(f"{name}.mix", self._norm_silu(f"{name}.between", inner))
        pixels = unfold(self.dense("decoder.leave", features).float(), self.config.patch)
        levels = (pixels[:, : self.spec.height, : self.spec.width] * 127.5 + 127.5).clamp(0, 255).round()
        return levels.to(torch.uint8).unflatten(0, latent.shape[:2])

    def _convolve(self, name: str, image: Tensor) -> Tensor:
        weights, bias = self.weights[f"{name}.weights"], self.weights[f"{name}.bias"]
        return functional.conv2d(image.permute(0, 3, 1, 2), weights, bias, padding=1).permute(0, 2, 3, 1)

    def _norm_silu(self, name: str, image: Tensor) -> Tensor:
        scale, shift = (self.weights[f"{name}.{part}"].to(self.dtype) for part in ("scale", "shift"))
        return functional.silu(functional.rms_norm(image, image.shape[-1:], scale, EPSILON) + shift)


class Network(Ported):
    def __init__(self, dit: Any, device: str, dtype: torch.dtype) -> None:
        super().__init__(dit.network, device, dtype)
        self.config, self.grid, self.has_sketch = dit.config, dit.network.grid, dit.network.has_sketch
        self.step_size, self.max_gain = 0.0, dit.max_gain
        self.frequencies = as_tensor(FREQUENCIES, device)
        places, size = np.indices(self.grid.token_shape).reshape(3, -1), self.config.width // self.config.heads
        self.angles = as_tensor(rotary_angles(jax.numpy.arange(TIME_PERIOD), places[1], places[2], size), device)
        within = np.indices((self.config.patch,) * 2).reshape(2, 1, -1)
        self.cells = as_tensor(places[1:, :, None] * self.config.patch + within, device)
        self.cosines = as_tensor(cosines(self.grid.shape[2]), device)
        self.player = torch.tensor(places[0], device=device)[:, None]

    def split(self, latent: Tensor) -> Tensor:
        patch, (_, rows, columns) = self.config.patch, self.grid.token_shape
        if latent.shape[2:4] != (rows * patch, columns * patch):
            row, column = (torch.arange(patch * count, device=latent.device) for count in (rows, columns))
            latent = latent[:, :, row.clamp(max=latent.shape[2] - 1)][:, :, :, column.clamp(max=latent.shape[3] - 1)]
        patches = latent.reshape(len(latent), -1, patch, columns, patch, latent.shape[-1]).transpose(2, 3)
        return patches.reshape(len(latent), self.grid.tokens, patch * patch, -1)

    def join(self, patches: Tensor) -> Tensor:
        players, rows, columns, _ = self.grid.shape
        whole = unfold(patches.reshape(len(patches) * players, *self.grid.token_shape[1:], -1), self.config.patch)
        return whole[:, :rows, :columns].unflatten(0, (-1, players))

    def __call__(
        self, noisy: Tensor, signal: Tensor, previous: Tensor, actions: Tensor, frame: Tensor, rings: Rings
    ) -> tuple[Tensor, Tensor]:
        """The clean patches and the stillness. The `rings` must be full, and are written in place."""
        config, (worlds, tokens, cells, channels) = self.config, noisy.shape
        levels = torch.stack([signal, 0 * signal, 0 * signal + self.step_size])
        phases = (levels[:, None] * self.frequencies).flatten().expand(worlds, -1)
        features = [actions.flatten(1), phases.sin() / 2, (phases.cos() - 1) / 2]
        condition = functional.silu(self.dense("conditioning.first", torch.cat(features, dim=-1)))
        condition = functional.silu(self.dense("conditioning.second", condition))
        modulation = self.dense("modulation", condition).float().reshape(worlds, -1, 3, 1, config.width)
        angles = self.angles[frame % TIME_PERIOD]
        turn = angles.cos(), angles.sin()
        places = frame % (config.window + 1) * tokens + torch.arange(tokens, device=noisy.device)

        sketch = has_changed = None
        if self.has_sketch:
            before, now = self._sketch(actions.flatten(0, 1)).unflatten(0, (worlds, 2)).unbind(1)
            sketch, previous = self.split(now), previous - before
            noisy = noisy - signal * sketch
            has_changed = self.split(now - before).square().mean((-2, -1)).sqrt() >= SKETCHED_CHANGE
        evidence = noisy * (4 * signal + self.step_size / 4).clamp(max=1)
        sharp_and_soft = torch.cat([previous, _blurred(previous)], dim=-1)
        moved, soft = self.split(sharp_and_soft).chunk(2, dim=-1)
        stream = self.dense("embed", torch.cat([evidence, moved], dim=-2).flatten(2))
        stream = stream + self.weights["position"].reshape(tokens, -1)
        if sketch is not None:
            stream = stream + self.dense("embed_sketch", sketch.flatten(2))
        update, pasts = torch.zeros_like(stream), iter(rings)
        for layer in range(config.layers):
            name, past = f"blocks.{layer}", next(pasts) if config.looks_back(layer) else None
            stream, normed = _residual_norm(stream, update, modulation[:, 2 * layer])
            update = self._attend(f"{name}.attention", normed, turn, past, places)
            if config.flow_after and layer == config.flow_after:
                moved, soft = self._moved(sharp_and_soft, self.dense("flow", normed).float()).chunk(2, dim=-1)
                stream = stream + self.dense("embed_moved", moved.flatten(2))
            stream, normed = _residual_norm(stream, update, modulation[:, 2 * layer + 1])
            update = self.dense(f"{name}.narrow", self.dense(f"{name}.widen", normed).relu().square())

        answer = self.dense("head", _residual_norm(stream, update, modulation[:, -1])[1]).float()
        drawn, gates = answer[..., 1:].unflatten(-1, (cells, -1)).tensor_split([channels], dim=-1)
        keep, sharpen, trust = gates.split(1, dim=-1)
        shapes, detail = (gain.clamp(-self.max_gain, self.max_gain) for gain in (1 + keep, 1 + keep + sharpen))
        clean = drawn + shapes * soft + detail * (moved - soft) + trust * evidence
        if sketch is None or has_changed is None:
            return clean, answer[..., 0]
        return clean + sketch, answer[..., 0].masked_fill(has_changed, 0)

    def _sketch(self, own: Tensor) -> Tensor:
        players, rows, _, _ = self.grid.shape
        everyone = torch.cat([own.roll(-turn, dims=1) for turn in range(players)], dim=-1)
        stream = self.cosines @ self.dense("sketch.enter", everyone).float().unflatten(-1, (COSINES, -1))
        stream = stream + self.weights["sketch.place"].reshape(stream.shape[1:])
        for layer in range(self.config.sketch_layers):
            normed = functional.rms_norm(stream, stream.shape[-1:], eps=EPSILON)
            gate, value = self.dense(f"sketch.gated.{layer}", normed).chunk(2, dim=-1)
            stream = stream + self.dense(f"sketch.mixed.{layer}", functional.silu(gate) * value)
        drawn = self.dense("sketch.leave", stream).float().unflatten(-1, (rows, -1)).transpose(2, 3)
        return drawn + self.weights["sketch.backdrop"].reshape(self.grid.shape)

    def _attend(
        self, name: str, tokens: Tensor, turn: tuple[Tensor, Tensor], past: tuple[Tensor, Tensor] | None, places: Tensor
    ) -> Tensor:
        kv_heads, size = self.config.kv_heads, self.config.width // self.config.heads
        heads = self.dense(f"{name}.project", tokens).unflatten(-1, (kv_heads, -1, size)).permute(0, 2, 3, 1, 4)
        queries = _turned(heads[:, :, :-2], self.weights[f"{name}.sharpness"], *turn).flatten(1, 2)
        keys, values = _turned(heads[:, :, -2], None, *turn), heads[:, :, -1]
        if past is not None:
            keys, values = past[0].index_copy_(2, places, keys), past[1].index_copy_(2, places, values)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, enable_gqa=kv_heads < self.config.heads)
        return self.dense(f"{name}.merge", mixed.transpose(1, 2).flatten(2))

    def _moved(self, latent: Tensor, flow: Tensor) -> Tensor:
        worlds, players, rows, columns, channels = latent.shape
        row, column = (cell + shift for cell, shift in zip(self.cells, flow.chunk(2, dim=-1), strict=True))
        outside = torch.maximum(torch.maximum(-row, row - rows + 1), torch.maximum(-column, column - columns + 1))
        (row, down), (column, across) = _taps(row, rows), _taps(column, columns)
        view = players * torch.arange(worlds, device=flow.device)[:, None, None] + self.player
        index = (view[..., None, None] * rows + row[..., None]) * columns + column[..., None, :]
        # PyTorch's own bicubic has another curve. This is its quickest weighted gather.
        weights = (down[..., None] * across[..., None, :]).reshape(-1, 16)
        read = functional.embedding_bag(
            index.reshape(-1, 16), latent.reshape(-1, channels), mode="sum", per_sample_weights=weights
        )
        return (1.5 - outside).clamp(0, 1)[..., None] * read.reshape(*outside.shape, channels)


def unfold(image: Tensor, size: int) -> Tensor:
    views, rows, columns, _ = image.shape
    patches = image.reshape(views, rows, columns, size, size, -1).transpose(2, 3)
    return patches.reshape(views, rows * size, columns * size, -1)


def _taps(place: Tensor, size: int) -> tuple[Tensor, Tensor]:
    place = place.clamp(0, size - 1)
    index = place.floor().long()[..., None] + torch.arange(-1, 3, device=place.device)
    return index.clamp(0, size - 1), torch.stack(catmull_rom(place - place.floor()), dim=-1)


def _blurred(image: Tensor) -> Tensor:
    for axis in (2, 3):
        size = image.shape[axis]
        padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], dim=axis)
        image = image + SOFTENING / 3 * (padded.narrow(axis, 0, size) + padded.narrow(axis, 2, size) - 2 * image)
    return image


def _residual_norm(stream: Tensor, update: Tensor, modulation: Tensor) -> tuple[Tensor, Tensor]:
    gate, scale, shift = modulation.unbind(1)
    total = torch.addcmul(stream, gate, update)
    return total, torch.addcmul(shift, functional.rms_norm(total, total.shape[-1:], eps=EPSILON), 1 + scale)


def _turned(heads: Tensor, gain: Tensor | None, cosine: Tensor, sine: Tensor) -> Tensor:
    first, second = functional.rms_norm(heads.float(), heads.shape[-1:], gain, EPSILON).chunk(2, dim=-1)
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1).to(heads.dtype)
