"""A run is a game from its start to its end. It is stored in pieces, each an episode."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from worldmodel.core.spec import Action
from worldmodel.data.captions import CAPTION, LINE
from worldmodel.data.outcomes import ENDS, REWARDS
from worldmodel.data.store import episode_frames
from worldmodel.games.game import Game
from worldmodel.games.job import Job
from worldmodel.games.policy import load_policy
from worldmodel.games.replaying import replaying
from worldmodel.pictures import resized

# The extra that numbers a run's episodes, from the second on.
PIECE = "piece"
# The extra of a run that doesn't begin as the game does.
MIDWAY = "midway"


class Piece(NamedTuple):
    frames: np.ndarray
    actions: np.ndarray
    extras: dict[str, np.ndarray | str]


class Run:
    """A piece begins with the frame that the last one ended on, so no action falls between them."""

    def __init__(self, game: Game, seed: int, number: int) -> None:
        # Each run has its own seed, so neither a stop nor the number of processes changes a recording.
        self._game, self.rng = game, np.random.default_rng([seed, number])
        self._frames = [self._sized(game.restart(self.rng))]
        self._truths = [game.truth()]
        self._actions: list[Action] = []
        self._rewards: list[float | Sequence[float]] = []
        self._piece_frames = episode_frames(game.spec.frame_shape)
        self._ends: list[bool] = []
        self._pieces, self.is_over = 0, False

    @property
    def frame(self) -> np.ndarray:
        return self._frames[-1]

    @property
    def is_piece_full(self) -> bool:
        return len(self._frames) == self._piece_frames

    def step(self, action: Action) -> None:
        picture, taken, reward, self.is_over, has_ended = self._game.step(action)
        if picture is not None:
            self._frames.append(self._sized(picture))
            self._truths.append(self._game.truth())
            self._actions.append(taken)
            self._rewards += [] if reward is None else [reward]
            self._ends.append(has_ended)
        elif self._ends:
            self._ends[-1] |= has_ended

    def cut(self) -> list[Piece]:
        """What has been played since the last cut, if anything has."""
        if not self._actions:
            return []
        self._pieces += 1
        extras: dict[str, np.ndarray | str] = {PIECE: str(self._pieces)} if self._pieces > 1 else {}
        if self._game.begins_midway:
            extras[MIDWAY] = "yes"
        if self._rewards:
            extras[REWARDS] = np.array(self._rewards, np.float32)
            extras[ENDS] = np.array(self._ends, bool)
        extras |= {name: np.stack([truth[name] for truth in self._truths]) for name in self._truths[0]}
        if CAPTION in extras:
            lines, numbers = np.unique(extras[CAPTION][1:], return_inverse=True)
            extras |= {CAPTION: "\n".join(lines), LINE: numbers.astype(np.int32)}
        actions = np.array(self._actions, np.float32).reshape(len(self._actions), self._game.spec.players, -1)
        piece = Piece(np.stack(self._frames), actions, extras)
        self._frames, self._truths, self._actions, self._rewards = [self.frame], self._truths[-1:], [], []
        self._ends = []
        return [piece]

    def _sized(self, picture: np.ndarray) -> np.ndarray:
        """A copy, since a game may draw its next picture over this one."""
        spec = self._game.spec
        return resized(picture, spec.width, spec.height).reshape(spec.frame_shape)


def played(job: Job, game: Game, first: int, stride: int) -> Iterator[Piece | None]:
    """Every `stride`th run from number `first` on, for ever, with None after each."""
    new_bot = load_policy(job.policy, game) if job.policy else replaying(job.replay, game) if job.replay else game.bot

    def pieces() -> Iterator[Piece | None]:
        for number in itertools.count(first, stride):
            run = Run(game, job.seed, number)
            bot = new_bot(run.rng)
            for _ in range(game.longest_run - 1):
                run.step(bot())
                if run.is_over:
                    break
                if run.is_piece_full:
                    yield from run.cut()
            yield from run.cut()
            yield None

    return pieces()
