"""Whether a model of `race` follows new prompts or rightly declines them, and keeps its world when it has none.

    worldmodel record race unseen --level grand-prix --seed 1000 --frames 8192
    python benchmarks/prompt_checks.py race unseen

A view's conditions are those whose palette its pixels are nearest to. The first row checks that reader.
"""

import itertools
import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from race_checks import WORLDS, Start, starts

import worldmodel as wm
from worldmodel.recipes.race import render
from worldmodel.recipes.race.conditions import CHOICES, DISTANT, EVERY, Conditions, palette_for
from worldmodel.recipes.race.grand_prix import GrandPrix, step
from worldmodel.recipes.race.palette import Colour
from worldmodel.recipes.race.physics import FPS

HORIZON, HUD_TOP, STRIDE = 32, 118, 4
# A pixel that is further than this from every colour is a car or a blur, and says nothing more.
FAR = 40
PROMPTS = Path(__file__).with_name("prompts.toml")
FRAMES = 5


def colours_of(part: Any) -> list[Colour]:
    return [part] if isinstance(part[0], int) else [colour for each in part for colour in colours_of(each)]


def read(frame: np.ndarray) -> list[Conditions]:
    """For each view."""

    def distance(pixels: np.ndarray, part: Any) -> np.ndarray:
        apart = np.abs(pixels[..., None, :].astype(np.int16) - np.array(colours_of(part), np.int16)).sum(axis=-1)
        return np.minimum(apart.min(axis=-1), FAR).mean(axis=(1, 2))

    sky, ground = frame[:, :HORIZON:2, ::STRIDE], frame[:, HORIZON:HUD_TOP:STRIDE, ::STRIDE]
    distances = [
        distance(sky, [getattr(palette, part) for part in ("sky", *DISTANT)])
        + distance(ground, (palette.sectors, palette.infield, palette.white))
        for palette in map(palette_for, EVERY)
    ]
    return [EVERY[each] for each in np.argmin(distances, axis=0)]


def shown(state: GrandPrix, conditions: Conditions) -> np.ndarray:
    return render(state, palette=palette_for(conditions))


def last_frames(
    engine: wm.Engine, some: list[Start], before: list[Conditions], prompt: str | None, length: int
) -> tuple[np.ndarray, bool]:
    """And whether the prompt was declined."""
    state = engine.reset(np.stack([shown(at.race, each)[None] for at, each in zip(some, before, strict=True)]))
    frames, is_declined = None, False
    try:
        state = engine.prompt(state, prompt)
    except wm.UserError:
        is_declined = True
    for actions in np.stack([start.after[:length] for start in some], axis=1):
        state, frames = engine.step(state, actions)
    return np.asarray(frames), is_declined


def fits(before: Conditions, after: Conditions, outcome: list[str]) -> bool:
    """What the outcome doesn't name must be as it was."""
    return all(
        new in outcome if {*outcome} & {*choices} else f"-{new}" not in outcome and (new == old or f"-{old}" in outcome)
        for old, new, choices in zip(before, after, CHOICES, strict=True)
    )


def row(name: str, trials: list[bool]) -> None:
    print(f"| {name} | {len(trials)} | {np.mean(trials):.1%} |", flush=True)


if __name__ == "__main__":
    engine, rng = wm.load(sys.argv[1]), np.random.default_rng(0)
    moments = starts(wm.open_episodes(sys.argv[2]), lambda start: True)
    skies = [EVERY[at % len(EVERY)] for at in range(len(moments))]
    print("| In both views | Trials | Right |\n|---|---|---|")
    later = [list(itertools.accumulate(at.after[: 2 * FPS], step, initial=at.race))[-1] for at in moments]
    row("the real game is read", [read(shown(*pair)) == [pair[1]] * 2 for pair in zip(later, skies, strict=True)])
    parts = [np.s_[at : at + WORLDS] for at in range(0, len(moments), WORLDS)]
    left = np.concatenate([last_frames(engine, moments[part], skies[part], None, 5 * FPS)[0] for part in parts])
    row(
        "no prompt changes nothing in 5 s", [read(frame) == [each] * 2 for frame, each in zip(left, skies, strict=True)]
    )
    for kind, prompts in tomllib.loads(PROMPTS.read_text(encoding="utf-8")).items():
        trials = []
        for prompt, outcome in ((prompt, text.split()) for prompt, text in prompts.items()):
            # A world that already fits would pass by doing nothing.
            others = [each for each in EVERY if not (outcome and fits(each, each, outcome))]
            some, before = ([each[at] for at in rng.integers(len(each), size=WORLDS)] for each in (moments, others))
            frames, is_declined = last_frames(engine, some, before, prompt, FRAMES)
            pairs = [(old, new) for old, frame in zip(before, frames, strict=True) for new in read(frame)]
            trials.append(is_declined != bool(outcome) and all(fits(*pair, outcome) for pair in pairs))
            if not trials[-1]:
                print(f"{prompt}: {'declined' if is_declined else engine.explain(prompt)}", file=sys.stderr)
        row(f"{kind} prompts, in all of {WORLDS} worlds", trials)
