"""Players who are unlike any recording's, as people are."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float32

from worldmodel.core.spec import Spec

Actions = Float32[np.ndarray, "moves players controls"]
# That a random player changes keys in a frame, and then holds any one.
CHANGE_CHANCE, HELD_SHARE = 0.2, 0.3


def _ends(spec: Spec) -> np.ndarray:
    """Each control's lowest and highest."""
    return np.array([(control.low, control.high) for control in spec.control_details], np.float32).T


def random_keys(spec: Spec, moves: int, game: int) -> Actions:
    rng, shape, (low, high) = np.random.default_rng(game), (moves, spec.players, len(spec.controls)), _ends(spec)
    is_whole = [control.kind in ("button", "choice") for control in spec.control_details]
    drawn = np.where(is_whole, np.floor(rng.uniform(low, high + 1, shape)), rng.uniform(low, high, shape))
    drawn = np.where([control.kind == "button" for control in spec.control_details], high, drawn)
    held = np.where(rng.random(shape) < HELD_SHARE, drawn, spec.action())
    return held[np.cumsum(rng.random(moves) < CHANGE_CHANCE).clip(max=moves - 1)].astype(np.float32)


def single_keys(spec: Spec) -> list[Float32[np.ndarray, " controls"]]:
    """Each control alone, at either end of its range."""
    rest = spec.action()
    keys = [np.where(one, end, rest) for end in _ends(spec)[::-1] for one in np.eye(len(rest), dtype=bool)]
    return [each for each in keys if (each != rest).any()]


def one_key_held(spec: Spec, moves: int, game: int) -> Actions:
    """Each game holds the next."""
    keys = single_keys(spec)
    return np.tile(keys[game % len(keys)], (moves, spec.players, 1))


def standing_still(spec: Spec, moves: int, game: int) -> Actions:
    return np.tile(spec.action(), (moves, spec.players, 1))


PLAYERS: dict[str, Callable[[Spec, int, int], Actions]] = {
    "random keys": random_keys,
    "one key held": one_key_held,
    "standing still": standing_still,
}
