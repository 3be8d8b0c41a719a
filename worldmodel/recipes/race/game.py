"""The race, for the recorder."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.core.spec import Control, Spec
from worldmodel.data.captions import CAPTION
from worldmodel.engine.model import About
from worldmodel.games.game import Bot, Game, Step
from worldmodel.recipes.race import bots, drills, grand_prix, physics, track, wording
from worldmodel.recipes.race.camera import HEIGHT, WIDTH
from worldmodel.recipes.race.conditions import EVERY, Conditions, palette_for
from worldmodel.recipes.race.looks import LOOK, PLAIN
from worldmodel.recipes.race.palette import DAY, Palette
from worldmodel.recipes.race.picture import render
from worldmodel.recipes.race.rules import rules

SPEC = Spec(HEIGHT, WIDTH, players=2, fps=physics.FPS, controls=("throttle", "brake", Control.stick("steer")))
LEVELS = ("varied", "grand-prix", "drills", "varied-grand-prix")
GRAND_PRIX_SPEC = SPEC.with_variables(grand_prix.VARIABLES)
# For each frame of that level. A model learns to follow a prompt only from the frames in which one arrives.
CHANGE_CHANCE = 1 / 40
# Of the changes. Every race opens in the usual conditions, so a model should draw those best.
USUAL_SHARE = 0.2
# Of the drills: whole races, and starts alone. The rest begin anywhere.
WHOLE_SHARE, START_SHARE, DRILL_FRAMES = 0.025, 0.1, 96


@register("race")
class Race(Game):
    """It draws at the size of its `spec`, whatever that is set to."""

    longest_run = 256
    spec, has_levels = SPEC, True

    @classmethod
    def rules_of(cls, level: str | None) -> Any:
        return rules if level == "grand-prix" else None

    @classmethod
    def about(cls, level: str | None) -> About:
        has_laps = cls.test_level(level) == "grand-prix"
        return About("Be the first to drive three laps.", ("laps", "place")) if has_laps else About()

    @classmethod
    def test_level(cls, level: str | None) -> str | None:
        # No model can foresee a change of look.
        return {"varied": None, "drills": "grand-prix", "varied-grand-prix": "grand-prix"}.get(level or "", level)

    @classmethod
    @contextlib.contextmanager
    def launch(cls, level: str | None) -> Iterator["Race"]:
        if level not in (None, "race", *LEVELS):
            raise UserError(f"The race has no level called {level!r}. Give none, or one of: {', '.join(LEVELS)}.")
        name = level or ""
        yield (Drills if name == "drills" else ThreeLaps if "grand-prix" in name else cls)("varied" in name)

    def __init__(self, is_varied: bool = False) -> None:
        self.spec, self._is_varied, self._conditions, self._caption = SPEC, is_varied, Conditions(), ""
        self.restart(np.random.default_rng(0))

    def observation(self) -> np.ndarray:
        return self._views

    def truth(self) -> dict[str, np.ndarray | str]:
        if not self._is_varied:
            return {**self._state.extras}
        look = EVERY.index(self._conditions)
        plain = self._drawn(DAY) if look else self._views
        return {**self._state.extras, CAPTION: self._caption, LOOK: np.array(look, np.int16), PLAIN: plain}

    def restart(self, rng: np.random.Generator) -> np.ndarray:
        # Its own stream, so that a seed gives the same race in any weather.
        self._skies = rng.spawn(1)[0]
        return self._show(self._start(rng))

    def _start(self, rng: np.random.Generator) -> physics.State:
        self._vary(chance=1)
        return bots.random_start(rng)

    def step(self, action: np.ndarray) -> Step:
        return self._stepped_to(physics.step(self._state, action))

    def _stepped_to(self, state: physics.State) -> Step:
        self._vary(CHANGE_CHANCE)
        taken = np.array([(car.throttle, car.brake, car.steer) for car in state], np.float32)
        gained = [track.gap(car.progress, before.progress) for car, before in zip(state, self._state, strict=True)]
        return Step(self._show(state), taken, gained, is_over=False)

    def bot(self, rng: np.random.Generator) -> Bot:
        drivers = bots.Bots(rng, self._state)
        return lambda: drivers(self._state)

    def _vary(self, chance: float) -> None:
        if self._is_varied and self._skies.random() < chance:
            is_usual = self._skies.random() < USUAL_SHARE
            self._conditions = Conditions() if is_usual else EVERY[self._skies.integers(len(EVERY))]
            self._caption = wording.caption(self._conditions, self._skies)

    def _show(self, state: physics.State) -> np.ndarray:
        self._state = state
        self._views = self._drawn(palette_for(self._conditions))
        return self._views

    def _drawn(self, palette: Palette) -> np.ndarray:
        return render(self._state, (self.spec.width, self.spec.height), palette)


class ThreeLaps(Race):
    """The level `grand-prix`. The cars drive on after the flag."""

    longest_run = 1280

    def __init__(self, is_varied: bool = False) -> None:
        super().__init__(is_varied)
        self.spec = GRAND_PRIX_SPEC

    def truth(self) -> dict[str, np.ndarray | str]:
        return super().truth() | self._race.variables

    def _vary(self, chance: float) -> None:
        # Or a model might take a change of look for the game's opening.
        super()._vary(chance * (self._race.countdown < grand_prix.COUNTDOWN))

    def _start(self, rng: np.random.Generator) -> physics.State:
        self._race, self._conditions, self._caption = grand_prix.on_the_grid(rng), Conditions(), ""
        return self._race.cars

    def step(self, action: np.ndarray) -> Step:
        before, self._race = self._race, grand_prix.step(self._race, action)
        return self._stepped_to(self._race.cars)._replace(has_ended=self._race.is_decided and not before.is_decided)

    def bot(self, rng: np.random.Generator) -> Bot:
        drivers = bots.Bots(rng, self._state, can_reverse=True)
        return lambda: drivers(self._state)

    def _drawn(self, palette: Palette) -> np.ndarray:
        return render(self._race, (self.spec.width, self.spec.height), palette)


class Drills(ThreeLaps):
    """Short runs from any moment of a grand prix. Whole races seldom show a finish, a spin or a head-on crash."""

    def _start(self, rng: np.random.Generator) -> physics.State:
        kind = rng.random()
        self.longest_run = ThreeLaps.longest_run if kind < WHOLE_SHARE else DRILL_FRAMES
        self.begins_midway = kind >= WHOLE_SHARE + START_SHARE
        self._race = (drills.midway if self.begins_midway else grand_prix.on_the_grid)(rng)
        return self._race.cars

    def bot(self, rng: np.random.Generator) -> Bot:
        racing = super().bot(rng)
        return drills.with_novices(racing, rng) if self.longest_run == DRILL_FRAMES else racing
