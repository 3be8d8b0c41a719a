"""What the recorder needs of a real game."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Action, Spec
from worldmodel.engine.model import About

Bot = Callable[[], Action]
# That the default bot lets go, at each frame.
RELEASE_CHANCE = 1 / 4


class Step(NamedTuple):
    picture: np.ndarray | None
    """uint8 RGB of any size, or None if the game has ended with nothing to show."""
    action: Action
    """As the game took it. Not every game can take every set of buttons."""
    reward: float | Sequence[float] | None = None
    """One for everybody, or one for each player."""
    is_over: bool = False
    has_ended: bool = False
    """Whether the game has ended by its own rules, and not by a limit on time. It may go on into another."""


class Game:
    """One running copy. A new one owes `spec`, `restart` and `step`.

    With several players, its pictures and actions have a first axis of players.
    """

    registry_kind: ClassVar = "game"
    default_level: ClassVar[str | None] = None
    """It is noted in the store, if the game has one."""
    has_levels: ClassVar[bool] = False
    rules: ClassVar[Any] = None
    """What `eval` checks in generated frames, as for its --rules."""

    spec: Spec
    longest_run: int = 256
    """The most frames that a bot plays before the game starts again."""
    begins_midway: bool = False
    """Whether the last `restart` was for practice. A model's worlds don't begin as such a run does."""

    @classmethod
    def rules_of(cls, level: str | None) -> Any:
        """For a game whose levels have different rules."""
        return cls.rules

    @classmethod
    def about(cls, level: str | None) -> About:
        """What the page tells the player of a model that learnt this level."""
        return About()

    @classmethod
    def test_level(cls, level: str | None) -> str | None:
        """Where `eval` scores a model that learnt on `level`, which may be only for practice."""
        return level

    @classmethod
    @contextlib.contextmanager
    def launch(cls, level: str | None) -> Iterator["Game"]:
        yield cls()

    def restart(self, rng: np.random.Generator) -> np.ndarray:
        """Returns the first picture."""
        raise NotImplementedError

    def step(self, action: Action) -> Step:
        raise NotImplementedError

    def observation(self) -> Any:
        """What a user's policy is shown."""
        raise UserError("This game has no observation method, so a --policy has nothing to see.")

    def truth(self) -> Mapping[str, Any]:
        """What the game knows of the present frame, to be kept in the extras: arrays, and any `caption` as text.

        It must have each of the spec's variables, as a number for each player.
        """
        return {}

    def bot(self, rng: np.random.Generator) -> Bot:
        """The game's own player, for one run. This one holds random controls for a few frames at a time."""
        low, high = np.array([(control.low, control.high) for control in self.spec.control_details]).T
        is_whole = [control.kind in ("button", "choice") for control in self.spec.control_details]

        def actions() -> Iterator[Action]:
            while True:
                shape = (self.spec.players, len(low))
                drawn = np.where(is_whole, np.floor(rng.uniform(low, high + 1, shape)), rng.uniform(low, high, shape))
                yield from [drawn.astype(np.float32)[0 if self.spec.players == 1 else ...]] * rng.geometric(
                    RELEASE_CHANCE
                )

        return actions().__next__

    def action_for(self, choice: Any) -> Action:
        """What a user's policy chose, as controls."""
        return named_actions(self.spec, choice) if self.spec.players > 1 else named_actions(self.spec, [choice])[0]


def named_actions(spec: Spec, choice: Any) -> Action:
    """A policy's choice for several players."""
    dicts = choice if isinstance(choice, list | tuple) else []
    if [isinstance(values, dict) for values in dicts] != [True] * spec.players:
        raise UserError(
            f"The policy chose {choice!r:.80}. This game takes a dict for each of its {spec.players} players, such as "
            f"{[{spec.controls[0]: 1}] * spec.players}."
        )
    return np.stack([spec.action(**values) for values in dicts])
