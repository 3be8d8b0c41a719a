"""A player that repeats the controls of another store, such as the moments that players marked."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Action
from worldmodel.data.clips import Held
from worldmodel.data.store import Episodes
from worldmodel.games.game import Bot, Game

# The game's own bot plays for up to this long before each replay, so that they begin in many places.
LEAD_IN_SECONDS = 2


def replaying(path: str, game: Game) -> Callable[[np.random.Generator], Bot]:
    """The answer takes the place of `game.bot`."""
    store, spec = Episodes(path), game.spec
    if (store.spec.players, store.spec.fps, store.spec.control_details) != (
        spec.players,
        spec.fps,
        spec.control_details,
    ):
        raise UserError(f"{path} has other controls or another rate than this game: {store.spec}, and not {spec}.")
    if max(store.reader.lengths, default=0) < 2:
        raise UserError(f"{path} holds no controls to replay.")
    held = Held(store.reader)

    def bot(rng: np.random.Generator) -> Bot:
        own = game.bot(rng)

        def actions() -> Iterator[Action]:
            for number in itertools.cycle(rng.permutation(len(held.lengths))):
                yield from (own() for _ in range(rng.integers(round(LEAD_IN_SECONDS * spec.fps) + 1)))
                recorded = held.read(number, 0, held.lengths[number])["actions"]
                yield from recorded if spec.players > 1 else recorded[:, 0]

        return actions().__next__

    return bot
