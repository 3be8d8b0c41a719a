"""Compares a published VAE with diffusers' on game frames, then its layouts with one device, then their speeds.

With the bench and hub extras:
    python benchmarks/published_vaes.py hf://stabilityai/sd-vae-ft-mse --check values layouts speed
    python benchmarks/published_vaes.py taesd/taef2_decoder.pth --check values layouts speed

diffusers' TAESD has no place for TAEF2's group norms, so for that one they are added to its blocks by hooks.
"""

import argparse
import os
import pathlib
import time
from collections.abc import Callable
from typing import Any

import diffusers
import jax
import numpy as np
import torch

import worldmodel as wm
from worldmodel.games import race
from worldmodel.hub import folder_at


def theirs(source: str) -> Any:
    if not source.endswith(".pth"):
        folder = folder_at(source)
        folder.file("diffusion_pytorch_model.safetensors")
        return diffusers.AutoModel.from_pretrained(str(folder.file("config.json").parent)).eval()
    path, halves = pathlib.Path(source), {}
    for half in ("encoder", "decoder"):
        found = torch.load(path.with_name(path.name.replace("decoder", half)), "cpu", weights_only=True)
        for name, tensor in found.items():
            number, rest = name.split(".", 1)
            halves[f"{half}.layers.{int(number) - (half == 'decoder')}.{rest}"] = tensor
    model = diffusers.AutoencoderTiny(latent_channels=halves["decoder.layers.0.weight"].shape[1])
    for name in (name.removesuffix(".pool.0.weight") for name in halves if name.endswith(".pool.0.weight")):
        block, nn = model.get_submodule(name), torch.nn
        layers = nn.Conv2d(64, 256, 1, bias=False), nn.GroupNorm(4, 256), nn.ReLU(), nn.Conv2d(256, 64, 1, bias=False)
        block.pool = nn.Sequential(*layers)
        block.register_forward_pre_hook(lambda block, given: given[0] + block.pool(given[0]))
    model.load_state_dict(halves)
    return model.eval()


def game_frames(width: int, height: int) -> np.ndarray:
    """A race, drawn at this size."""
    state = race.State(race.Car.on_track(30, left=1), race.Car.on_track(38, left=-1))
    return np.asarray(race.render(state, size=(width, height)))[:1]


def report(title: str, ours: Any, other: Any) -> None:
    gap = 255 * np.abs(np.asarray(ours) - np.asarray(other))
    print(f"{title}: at most {gap.max():.3f} grey levels apart, and {gap.mean():.4f} on average", flush=True)


def values(source: str, frames: np.ndarray) -> None:
    codec, model = wm.load_codec(source), theirs(source)
    # With channels last, PyTorch's own group norm is 300 times as far from float64's as this or ours is.
    encoded = model.encode(torch.tensor(frames).permute(0, 3, 1, 2).contiguous() / 127.5 - 1)
    latents = encoded.latent_dist.mode() if hasattr(encoded, "latent_dist") else encoded.latents
    drawn = (model.decode(latents.contiguous()).sample / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1)
    ours = codec.encode(frames)
    report(f"{frames.shape[2]}×{frames.shape[1]}, encoded and decoded, against diffusers", codec.decode(ours), drawn)
    print(f"  The latents differ by up to {np.abs(ours - latents.permute(0, 2, 3, 1).numpy()).max():.2g}.")


def layouts(source: str, frames: np.ndarray) -> None:
    def round_trip(layout: str | None) -> np.ndarray:
        codec = wm.load_codec(source, layout, kernels="none")
        return np.asarray(codec.decode(codec.encode(frames)))

    whole = round_trip(None)
    for layout in ("space=2", "space=3", "space=8"):
        report(f"{layout} at {frames.shape[2]}×{frames.shape[1]}, against one device", round_trip(layout), whole)


def speed(source: str, frames: np.ndarray, rounds: int) -> None:
    """They take turns. Of diffusers' two memory formats, the quicker counts."""
    codec = wm.load_codec(source)
    latents = codec.encode(frames)
    runs: dict[str, Callable[[], Any]] = {"ours": lambda: codec.decode(latents).block_until_ready()}
    for layout in (torch.contiguous_format, torch.channels_last):
        decode = torch.compile(theirs(source).to(memory_format=layout).decode)
        given = torch.tensor(np.asarray(latents)).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        runs[f"torch.compile, {layout}"] = lambda decode=decode, given=given: decode(given)
    times = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            began = time.perf_counter()
            run()
            times[name].append(1000 * (time.perf_counter() - began))
    ours, *others = medians = [float(np.median(each[1:])) for each in times.values()]
    print(*(f"{name}: {ms:.1f} ms" for name, ms in zip(runs, medians, strict=True)), sep="; ")
    print(f"Decoding {frames.shape[2]}×{frames.shape[1]} on {len(os.sched_getaffinity(0))} core(s): ", end="")
    print(f"{min(others) / ours:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--check", nargs="+", choices=("values", "layouts", "speed"), default=["values"])
    parser.add_argument("--size", type=int, nargs=2, default=(720, 480), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 8 if "layouts" in given.check else 1)
    torch.set_grad_enabled(False)
    picture = game_frames(*given.size)
    if "values" in given.check:
        values(given.source, wm.load("doom").starts[:4, 0])
        values(given.source, picture)
    if "layouts" in given.check:
        layouts(given.source, picture)
    if "speed" in given.check:
        speed(given.source, picture, given.rounds)
