"""What DIAMOND's and Multiverse's checkpoints don't hold: their games' sizes, controls, samplers and starts."""

import dataclasses
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control, Spec
from worldmodel.data.importing.formats import csgo, multiverse
from worldmodel.games.gym import ATARI_FPS, make
from worldmodel.games.spaces import Joystick
from worldmodel.models.diamond.config import Diffusion, Input
from worldmodel.models.diamond.family import DiamondConfig

Sampler = Literal["fast", "quality"]
ATARI_SIDE, ATARI_SKIP, ATARI_WAITS = 64, 4, (2, 4, 6, 8)
# The passes of the denoiser and of the upsampler.
STEPS = {"fast": (1, 1), "quality": (3, 10)}
MAX_STARTS = 64


class Release(NamedTuple):
    spec: Spec
    config: DiamondConfig
    """But for its networks' sizes, which the tensors tell."""
    starts: np.ndarray
    past: dict[str, np.ndarray]
    """The small pictures and the actions that led to each start."""


def atari(game: str) -> Release:
    """The actions are the game's own few, and the starts are its first frames."""
    env: Any = make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0.0)
    with env:
        meanings, _ = env.unwrapped.get_action_meanings(), env.reset(seed=0)
        screens = np.stack([env.step(0)[0] for _ in range(ATARI_SKIP * max(ATARI_WAITS))])
    # A console draws some things on every second frame alone.
    pooled = [screens[ATARI_SKIP * wait - 2 : ATARI_SKIP * wait].max(axis=0) for wait in ATARI_WAITS]
    starts = np.stack([cv2.resize(each, (ATARI_SIDE, ATARI_SIDE), interpolation=cv2.INTER_AREA) for each in pooled])
    joystick = Joystick(meanings)
    spec = Spec(ATARI_SIDE, ATARI_SIDE, 1, ATARI_FPS / ATARI_SKIP, joystick.controls)
    chords = tuple(tuple(joystick.to_controls(number).tolist()) for number in range(len(meanings)))
    return Release(spec, DiamondConfig(inputs=(Input(spec.controls, chords),)), starts[:, None], {})


def counter_strike(spawn: epath.Path, sampler: Sampler) -> Release:
    mouse = [Control(name, "movement", levels[0], levels[-1]) for name, levels in csgo.LEVELS.items()]
    inputs = Input(csgo.BUTTONS), *(_levels(name, levels) for name, levels in csgo.LEVELS.items())
    config = _with_upsampler(sampler, inputs=inputs, upsampler_context=1, factor=5)
    return _with_spawn(spawn, config, 1, csgo.FPS, [*csgo.BUTTONS, *mouse])


def racing(spawn: epath.Path, sampler: Sampler) -> Release:
    # The first actions drive the car of the second view, as its README says and its recordings' HUD shows.
    inputs = tuple(
        _levels(control.name, np.linspace(control.low, control.high, multiverse.LEVELS).round(6).tolist(), player)
        for player in (1, 0)
        for control in multiverse.DECLARED
    )
    context, crop = (1, 2, 3, 4, 8, 12, 16, 20), (0.18, 0.95, 0.04, 0.92)
    config = _with_upsampler(sampler, inputs=inputs, context=context, factor=10, crop=crop)
    return _with_spawn(spawn, config, multiverse.PLAYERS, multiverse.FPS, multiverse.DECLARED)


def _levels(name: str, levels: Any, player: int = 0) -> Input:
    return Input((name,), tuple((float(level),) for level in levels), player)


def _with_upsampler(sampler: Sampler, **settings: Any) -> DiamondConfig:
    both, (steps, later_steps) = Diffusion(offset_noise=0.1, takes_context_sigma=True), STEPS[sampler]
    denoiser = dataclasses.replace(both, steps=steps, context_sigma=0.005)
    upsampler = dataclasses.replace(both, steps=later_steps, sigma_min=1.0, churn=10.0, churn_noise=0.9)
    return DiamondConfig(denoiser, upsampler=upsampler, log_sigma_mean=-1.2, **settings)


def _with_spawn(spawn: epath.Path, config: DiamondConfig, players: int, fps: float, controls: Any) -> Release:
    folders = sorted(each.parent for each in spawn.glob("*/low_res.npy"))[:MAX_STARTS] if spawn.is_dir() else []
    if not folders:
        raise UserError(
            f"There are no starts at {spawn}. Give the release's spawn folder as --starts. Each folder in it has "
            "low_res.npy, full_res.npy and act.npy."
        )
    frames, rows = config.context_frames, sum(each.rows for each in config.inputs)
    small, large = (
        _stack(folders, name, count, 3 * players, 4) for name, count in (("low_res", frames), ("full_res", 1))
    )
    if not all(np.less(small.shape[3:], large.shape[3:])):
        raise UserError(f"In {spawn}, full_res.npy must have larger pictures than low_res.npy.")
    starts = large.reshape(len(large), players, 3, *large.shape[3:]).transpose(0, 1, 3, 4, 2)
    # The last action is the player's to take.
    past = {
        "history": np.moveaxis(small, 2, -1) / 127.5 - 1,
        "actions": _stack(folders, "act", frames, rows, 2)[:, :-1],
    }
    config = dataclasses.replace(config, small=small.shape[3:], starts=len(folders))
    return Release(Spec(large.shape[3], large.shape[4], players, fps, controls), config, starts, past)


def _stack(folders: list[epath.Path], name: str, count: int, second: int, axes: int) -> np.ndarray:
    """The last `count` rows of each, whose second axis has that length."""
    arrays = []
    for file in (folder / f"{name}.npy" for folder in folders):
        try:
            with file.open("rb") as opened:
                array = np.lib.format.read_array(opened, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{file} is missing or damaged ({error!s:.100}). Get it again.") from error
        is_typed = array.dtype == np.uint8 if axes == 4 else array.dtype.kind in "biuf"
        is_shaped = array.ndim == axes and len(array) >= count and array.shape[1] == second
        if not (is_typed and is_shaped) or (arrays and array.shape[1:] != arrays[0].shape[1:]):
            wanted = (
                f"uint8 [{count} or more, {second}, rows, columns]" if axes == 4 else f"[{count} or more, {second}]"
            )
            raise UserError(f"{file} is {array.dtype} {list(array.shape)}. All must be alike, and {wanted}.")
        arrays.append(array[-count:])
    return np.stack(arrays)
