"""Plays a converted checkpoint beside its own project's code, with the same seeded weights, keys and noise.

CODE is a clone of eloialonso/diamond, of its csgo branch, or of EnigmaLabsAI/multiverse. With the bench extra:
    python benchmarks/published_worlds.py atari CODE --speed
    python benchmarks/published_worlds.py csgo CODE --sampler quality
With --small, the networks are small, and their frames and the shapes of their tensors are written for the tests.
"""

import argparse
import collections
import importlib
import json
import pathlib
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml

import worldmodel as wm
from worldmodel.cli import main as command
from worldmodel.engine.state import next_keys
from worldmodel.games.gym import make
from worldmodel.models.diamond.denoiser import CHURN, CONTEXT, FIRST, noise
from worldmodel.models.diamond.family import stage_keys

TESTS = pathlib.Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS / "support"))
seeded: Any = importlib.import_module("seeded")
SMALL = {"cond_channels": 32, "depths": [1, 2], "channels": [32, 64], "attn_depths": [0, 1]}
GAME = "Pong"


def settings(file: pathlib.Path) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items() if name != "_target_"}
        return {"2e-3": 2e-3}.get(value, np.inf if "inf" in value else value) if isinstance(value, str) else value

    return plain(yaml.safe_load(file.read_text()))


class Theirs:
    """Their networks, samplers, buffers and keyboard."""

    def __init__(self, given: argparse.Namespace, folder: pathlib.Path) -> None:
        self.kind, configs = given.kind, given.code / "config"
        sys.path.insert(0, str(given.code / "src"))
        # For logging and data sets, which play has no use for.
        sys.modules.update(
            {name: mock.MagicMock() for name in ("wandb", "omegaconf", "torcheval", "torcheval.metrics")}
        )
        sys.modules.update({name: mock.MagicMock() for name in ("torcheval.metrics.functional", "data")})
        diffusion, envs = map(importlib.import_module, ("models.diffusion", "envs.world_model_env"))
        agent, networks = settings(next(configs.glob("agent/*.yaml"))), {}
        self.game = (seeded.SMALL_GAMES if given.small else seeded.GAMES).get(self.kind)
        for name in (name for name in ("denoiser", "upsampler") if name in agent):
            inner = agent[name].pop("inner_model") | (SMALL if given.small else {})
            if "upsampling_frame_height" in agent[name]:
                agent[name] |= dict(
                    zip(("upsampling_frame_height", "upsampling_frame_width"), self.game[4], strict=True)
                )
            inner = diffusion.InnerModelConfig(**inner, num_actions=self.game[2] if self.game else 6)
            networks[name] = diffusion.Denoiser(diffusion.DenoiserConfig(inner, **agent[name]))
        whole = torch.nn.ModuleDict(networks).eval()
        self.shapes = {name: list(tensor.shape) for name, tensor in whole.state_dict().items()}
        whole.load_state_dict({name: torch.tensor(each) for name, each in seeded.seeded_tensors(self.shapes).items()})
        torch.save(whole.state_dict(), folder / f"{GAME}.pt")
        if self.kind == "atari":
            sampler = settings(configs / "trainer.yaml")["world_model_env"]["diffusion_sampler"]
            self.samplers = [diffusion.DiffusionSampler(whole.denoiser, diffusion.DiffusionSamplerConfig(**sampler))]
            self.meanings = make(f"ALE/{GAME}-v5").unwrapped.get_action_meanings()
            return
        seeded.write_spawn(folder / "spawn", *self.game)
        own = settings(
            configs / "world_model_env" / {"fast": "fast.yaml", "quality": "higher_quality.yaml"}[given.sampler]
        )
        own |= {name: diffusion.DiffusionSamplerConfig(**own[name]) for name in own if "sampler" in name}
        config = envs.WorldModelEnvConfig(**own | {"num_batches_to_preload": 1})
        seen = whole.denoiser.cfg.inner_model.num_steps_conditioning
        self.env = envs.WorldModelEnv(whole.denoiser, whole.upsampler, None, folder / "spawn", 1, seen, config)
        self.samplers = [self.env.sampler_next_obs, self.env.sampler_upsampling]

    def reset(self, start: np.ndarray) -> None:
        if self.kind != "atari":
            self.env.reset()
            return
        self.frames = (torch.tensor(start).permute(0, 3, 1, 2) / 127.5 - 1).repeat(4, 1, 1, 1)[None]
        self.actions = torch.zeros(1, 4, dtype=torch.long)

    def step(self, held: list[dict[str, float]]) -> np.ndarray:
        if self.kind == "atari":
            meaning = "".join(name.upper() for name in ("right", "left", "fire") if name in held[0]) or "NOOP"
            self.actions = torch.cat([self.actions[:, 1:], torch.tensor([[self.meanings.index(meaning)]])], dim=1)
            frame = self.samplers[0].sample(self.frames, self.actions)[0]
            self.frames = torch.cat([self.frames[:, 1:], frame[:, None]], dim=1)
        else:
            frame = self.env.step(self._from_keys(held))[0]
        views = frame.reshape(-1, 3, *frame.shape[2:]).permute(0, 2, 3, 1).numpy()
        return np.round(views * 127.5 + 127.5).clip(0, 255).astype(np.uint8)

    def _from_keys(self, held: list[dict[str, float]]) -> torch.Tensor:
        pygame: Any = importlib.import_module("pygame")
        pygame.display.init()
        if self.kind == "csgo":
            module, own = importlib.import_module("csgo.action_processing"), held[0]
            keys = [pygame.key.key_code(name) for name in own if not name.startswith("mouse")]
            mouse = own.get("mouse_dx", 0), own.get("mouse_dy", 0), "mouse_left" in own, "mouse_right" in own
            return module.encode_csgo_action(module.CSGOAction(keys, *mouse), "cpu")
        module, keys = importlib.import_module("player.action_processing"), []
        # Its README gives the arrows to the upper view.
        for own, names in zip(held, (("up", "down", "left", "right"), "wsad"), strict=True):
            is_down = "gas" in own, "brake" in own, own.get("steering", 0) < 0, own.get("steering", 0) > 0
            keys += [pygame.key.key_code(name) for name, down in zip(names, is_down, strict=True) if down]
        return module.encode_game_action(module.GameAction(keys), "cpu")

    def draws(self, state: Any) -> Iterator[tuple[Any, int, int]]:
        """Which of our draws each of their next frame's is."""
        for sampler, keys in zip(self.samplers, stage_keys(next_keys(state.rows.keys)[0]), strict=False):
            yield keys, 0, FIRST
            for step in range(sampler.cfg.num_steps_denoising):
                yield from [(keys, step, CHURN)] * (sampler.cfg.s_churn > 0)
                # The first is an offset, which is multiplied by 0.
                yield from [(keys, step, CONTEXT)] * 2 * (getattr(sampler.cfg, "s_cond", 0) > 0)


def compare(engine: Any, theirs: Theirs) -> np.ndarray:
    state, frames, gaps = engine.reset(), [], []
    theirs.reset(engine.starts[0])
    for held in seeded.presses(theirs.kind):
        draws = collections.deque(theirs.draws(state))

        def drawn(*shape: int, draws: Any = draws, **_: Any) -> torch.Tensor:
            return torch.tensor(np.array(noise(*draws.popleft(), (1, *shape[2:], shape[1])))).permute(0, 3, 1, 2)

        with mock.patch.multiple(torch, randn=drawn, randn_like=lambda like, drawn=drawn: drawn(*like.shape)):
            frames.append(theirs.step(held))
        assert not draws
        state, ours = engine.step(state, [engine.spec.action(**each) for each in held])
        gaps.append(np.abs(np.asarray(ours[0], int) - frames[-1]))
    print("Grey levels apart in each frame, at most:", *(gap.max() for gap in gaps))
    print(f"{np.mean(np.array(gaps) > 0):.2%} of the values differ. Their own spread is {np.std(frames):.0f} levels.")
    return np.stack(frames)


def speed(engine: Any, theirs: Theirs) -> None:
    state, times = engine.reset(), []
    for _ in range(40):
        began = time.perf_counter()
        state, frames = engine.step(state, engine.spec.action())
        frames.block_until_ready()
        between = time.perf_counter()
        theirs.step([{}] * engine.spec.players)
        times.append((between - began, time.perf_counter() - between))
    ours, other = 1000 * np.median(times, axis=0)
    print(
        f"A frame takes {ours:.1f} ms here and {other:.1f} ms there, with {torch.get_num_threads()} thread(s): ", end=""
    )
    print(f"{other / ours:.2f}×")


def main(given: argparse.Namespace, folder: pathlib.Path) -> None:
    theirs = Theirs(given, folder)
    sampler = ["--sampler", given.sampler] * (given.kind != "atari")
    command(["convert", str(folder / f"{GAME}.pt"), str(folder / "model"), *sampler])
    engine = wm.load(folder / "model")
    frames = compare(engine, theirs)
    if given.small:
        name = "-".join([given.kind, *sampler[1:]])
        kept = {"frames": frames, "shapes": np.frombuffer(json.dumps(theirs.shapes).encode(), np.uint8)}
        np.savez_compressed(TESTS / "converting" / f"{name}.npz", **kept)
    if given.speed:
        speed(engine, theirs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("atari", "csgo", "multiverse"))
    parser.add_argument("code", type=pathlib.Path)
    parser.add_argument("--sampler", choices=("fast", "quality"), default="fast")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--speed", action="store_true")
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), pathlib.Path(scratch))
