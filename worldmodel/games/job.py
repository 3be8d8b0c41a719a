"""What is to be recorded."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from worldmodel.core import registry
from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.core.variables import NONE, parse_variables
from worldmodel.engine.model import About
from worldmodel.games.game import Game
from worldmodel.user_code import look_in_this_folder

GYM = "gym:"
MAX_PIXELS = 1920 * 1080


@dataclasses.dataclass(frozen=True)
class Job:
    game: str
    seed: int
    level: str | None = None
    size: tuple[int, int] | None = None
    """Width and height. By default, the game's own."""
    policy: str | None = None
    is_human: bool = False
    replay: str | None = None
    """A store whose controls are played."""
    variables: str | None = None
    """As `parse_variables` takes them. By default, the game's own."""

    def __post_init__(self) -> None:
        cls = self._class
        if self.level and self.level != cls.default_level and not cls.has_levels:
            raise UserError(f"{self.game} has no levels. Leave --level out.")
        if self.is_human and hasattr(cls, "spec") and (players := cls.spec.players) > 1:
            raise UserError(
                f"{self.game} has {players} players, and --human records one. Leave it out, and bots will play."
            )
        if self.replay and (self.policy or self.is_human):
            raise UserError("With --replay the controls come from that store. Leave out --policy and --human.")
        if self.seed < 0:
            raise UserError(f"Recording needs a seed from 0 up, not {self.seed}.")
        parse_variables(self.variables or NONE)
        if self.size:
            _require_recordable(*self.size)

    @property
    def source(self) -> dict[str, Any]:
        """For the store's header."""
        level = self.level or self._class.default_level
        chosen = {"size": self.size and list(self.size), "policy": self.policy, "human": self.is_human}
        chosen["variables"] = self.variables
        chosen["replay"] = self.replay and os.path.basename(os.path.abspath(self.replay))
        return {"game": self.game, "level": level, "seed": self.seed} | {k: v for k, v in chosen.items() if v}

    @contextlib.contextmanager
    def launch(self) -> Iterator[Game]:
        if ":" in self.game.removeprefix(GYM):
            look_in_this_folder()
        with self._class.launch(
            self.game.removeprefix(GYM) if self.game.startswith(GYM) else self.source["level"]
        ) as game:
            width, height = self.size or (game.spec.width, game.spec.height)
            _require_recordable(width, height)
            variables = parse_variables(self.variables) if self.variables else game.spec.variable_details
            game.spec = Spec(height, width, game.spec.players, game.spec.fps, game.spec.control_details, variables)
            yield game

    @property
    def is_known_to_other_processes(self) -> bool:
        """A game that only this program registered is not."""
        return registry.distribution_of(self._class) is not None

    @property
    def _class(self) -> type[Game]:
        if self.game.startswith(GYM):
            # Gymnasium takes a second to import.
            from worldmodel.games.gym import Gym

            return Gym
        return registry.find("game", self.game, f", or a Gymnasium environment, as in {GYM}ALE/Breakout-v5")


def migrated(source: Mapping[str, Any]) -> dict[str, Any]:
    """A stored `source` under today's names. In release 0.1, the platformer was the Atari room, and had no level."""
    is_renamed = (source.get("game"), source.get("level")) == ("platformer", None)
    return {**source, "game": "montezuma"} if is_renamed else dict(source)


def _game_of(source: Mapping[str, Any]) -> type[Game] | None:
    return registry.get("game", migrated(source).get("game"))


def for_testing(source: Mapping[str, Any]) -> dict[str, Any]:
    """What is to be recorded, to score a model that learnt from `source`."""
    game = _game_of(source)
    return {**source, "level": game.test_level(source.get("level"))} if game else dict(source)


def own_rules(source: Mapping[str, Any]) -> Any:
    """The rules that come with a recording's game, if any do."""
    game = _game_of(source)
    return game and game.rules_of(source.get("level"))


def own_about(source: Mapping[str, Any]) -> About:
    game = _game_of(source)
    return game.about(source.get("level")) if game else About()


def _require_recordable(width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise UserError(
            f"Frames of {width}×{height} can't be recorded: the range is one pixel to as many as 1920×1080. "
            "Give another size, as in --size 256x144."
        )
