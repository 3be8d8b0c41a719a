"""How well a model keeps a game's rules: in rollouts, beside real frames that check the rules, and in whole games."""

import math
from typing import Any

import numpy as np

from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.players import PLAYERS
from worldmodel.engine.replay import replay
from worldmodel.evaluation.judging import CLEAN_ROLLOUTS, Rules, event_counts, judged, require_same_names, shares
from worldmodel.progress import progress_bar

SECONDS, GAME_SECONDS = 10, 60
# Real frames before the generated ones. They are not judged, and tell a rule what was already under way.
LEAD_IN = 20
# Of the whole games that are played side by side.
MOST_BYTES = 2**29


def kept(engine: Engine, store: Episodes, rules: Rules, rollouts: int, worlds: int) -> dict[str, dict[str, Any]]:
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
                real.append(judged(rules, truth, moves, lead_in))
                generated.append(judged(rules, np.concatenate([truth[:lead_in], dreamt[1:]]), moves, lead_in))
            report(len(real), "")
    require_same_names(real + generated)
    return {
        "rules_in_real_frames": shares(real),
        "rules": shares(generated),
        "events_in_real_frames": event_counts(real),
        "events": event_counts(generated),
    }


def whole_games(engine: Engine, rules: Rules, games: int, worlds: int) -> dict[str, dict[str, Any]]:
    """So many by each of the players, from the stored starts."""
    spec, moves = engine.spec, round(GAME_SECONDS * engine.spec.fps)
    worlds = max(1, min(worlds, MOST_BYTES // (moves * math.prod(spec.frame_shape))))
    every, found = [(name, game) for name in PLAYERS for game in range(games)], {name: [] for name in PLAYERS}
    with progress_bar("whole games", len(every)) as report:
        for first in range(0, len(every), worlds):
            some = every[first : first + worlds]
            actions = np.stack([PLAYERS[name](spec, moves, game) for name, game in some])
            starts = engine.starts[[game % len(engine.starts) for _, game in some], None]
            for (name, _), frames, its in zip(some, replay(engine, starts, actions, seed=first), actions, strict=True):
                found[name].append(judged(rules, frames, its, lead_in=1))
            report(first + len(some), "")
    require_same_names([clip for clips in found.values() for clip in clips])
    return {
        name: {"faultless": (each := shares(clips)).pop(CLEAN_ROLLOUTS), "rules": each, "events": event_counts(clips)}
        for name, clips in found.items()
    }
