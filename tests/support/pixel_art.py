"""Small games of pixel art: a dot that the player steers, over scenery that stands still or scrolls."""

import numpy as np

import worldmodel as wm

SPEC = wm.Spec(height=30, width=44, players=1, fps=15, controls=("left", "right"))
COLOURS = np.array([[0, 0, 40], [40, 160, 60], [200, 200, 200], [255, 40, 40]], np.uint8)
DOT, HUD_ROWS = 3, 5


def episode(seed, frames, scroll=0, spec=SPEC):
    """The dot moves by two pixels, or if there is a `scroll`, the scenery does by that many."""
    rng = np.random.default_rng(seed)
    actions = np.eye(3, dtype=np.float32)[rng.integers(3, size=frames - 1), None, :2]
    scenery = (np.random.default_rng(0).random((spec.height, 256)) < 0.15).astype(np.uint8).repeat(2, axis=1)
    pictures, x, camera = np.zeros((frames, spec.height, spec.width), np.uint8), 2 * rng.integers(4, 16), 0
    for time, picture in enumerate(pictures):
        if time:
            way = int(actions[time - 1, 0] @ [-1, 1])
            x, camera = np.clip(x + 2 * way * (not scroll), 2, spec.width - 4), camera + scroll * way
        picture[:] = np.roll(scenery, -camera, axis=1)[:, : spec.width]
        picture[:HUD_ROWS], picture[12:16] = 2 * (np.arange(spec.width) % 5 < 2), 0
        picture[13:15, x : x + 2] = DOT
    return wm.Episode(COLOURS[pictures][:, None], actions)


def store(path, episodes=21, frames=100, **settings):
    wm.write_episodes(path, settings.get("spec", SPEC), (episode(seed, frames, **settings) for seed in range(episodes)))
    return wm.open_episodes(path)


def dots(frame):
    """The columns of the dot's colour."""
    return sorted(set(np.nonzero((np.asarray(frame) == COLOURS[DOT]).all(axis=-1))[-1]))
