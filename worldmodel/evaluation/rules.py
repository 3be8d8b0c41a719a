"""How often a game's rules hold in a model's frames, and in the real ones, which checks the rules themselves."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from worldmodel.core.errors import UserError
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.replay import replay
from worldmodel.progress import progress_bar
from worldmodel.user_code import blaming

# Takes a clip's frames and actions, as an episode has them. Gives, for each rule, whether it holds in each frame.
Rules = Callable[[np.ndarray, np.ndarray], Mapping[str, ArrayLike]]

SECONDS = 10
# Real frames before the generated ones. They are not judged, and tell a rule what was already under way.
LEAD_IN = 20
EVERY_RULE, CLEAN_ROLLOUTS = "every rule", "wholly clean rollouts"
WAY_OUT = "It takes frames and actions, and returns a dict that gives each rule's name a bool for every frame."


class Kept(NamedTuple):
    """Shares, from 0 to 1."""

    real: dict[str, float]
    generated: dict[str, float]


def kept(engine: Engine, store: Episodes, rules: Rules, rollouts: int, worlds: int) -> Kept:
    """Each rollout plays the recorded actions for `SECONDS`, or for as long as the store's episodes allow."""
    length = min(LEAD_IN + round(SECONDS * store.spec.fps), max(store.reader.lengths))
    names = [name for name in engine.spec.variables if name in store.spec.variables]
    clips, lead_in = Clips(store.reader, "frames", length, beside=names), min(LEAD_IN, length // 2)
    chosen, real, generated = np.linspace(0, len(clips) - 1, rollouts).astype(int), [], []
    with progress_bar("rules", rollouts) as report:
        for first in range(0, rollouts, worlds):
            known = clips.at(chosen[first : first + worlds])
            frames, actions = known.pop("frames"), known.pop("actions")
            played = replay(engine, frames[:, :lead_in], actions, variables=known)
            for truth, moves, dreamt in zip(frames, actions, played, strict=True):
                real.append(_judged(rules, truth, moves, lead_in))
                generated.append(_judged(rules, np.concatenate([truth[:lead_in], dreamt[1:]]), moves, lead_in))
            report(len(real), "")
    if len({tuple(each) for each in real + generated}) > 1:
        raise UserError(f"The rules' names differ from clip to clip. {WAY_OUT}")
    return Kept(_shares(real), _shares(generated))


def _judged(rules: Rules, frames: np.ndarray, actions: np.ndarray, lead_in: int) -> dict[str, np.ndarray]:
    with blaming("Checking the rules", WAY_OUT):
        held = {str(name): np.asarray(each) for name, each in rules(frames, actions).items()}
    if not held:
        raise UserError(f"The function of --rules named no rule. {WAY_OUT}")
    for name, each in held.items():
        if each.dtype != bool or each.shape not in ((len(frames),), (len(actions),)):
            raise UserError(f"For {len(frames)} frames, {name!r} gave {each.dtype} {list(each.shape)}. {WAY_OUT}")
    # From the end, since a rule about changes has no entry for the first frame.
    return {name: each[lead_in - len(frames) :] for name, each in held.items()}


def _shares(clips: list[dict[str, np.ndarray]]) -> dict[str, float]:
    held = np.array([list(clip.values()) for clip in clips])
    each = dict(zip(clips[0], held.mean(axis=(0, 2)).tolist(), strict=True))
    return each | {EVERY_RULE: float(held.all(axis=1).mean()), CLEAN_ROLLOUTS: float(held.all(axis=(1, 2)).mean())}
