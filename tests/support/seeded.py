"""Stand-ins for published checkpoints: their tensors' names and shapes, with values that follow from the names."""

import zlib

import numpy as np

FRAMES = 8
# Players, frames of context, the values of an action, and the sizes of the small picture and of the frame.
GAMES = {
    "csgo": (1, 4, 51, (30, 56), (150, 280)),
    "multiverse": (2, 20, 66, (48, 64), (350, 530)),
}
SMALL_GAMES = {"csgo": (1, 4, 51, (5, 7), (25, 35)), "multiverse": (2, 20, 66, (6, 8), (27, 21))}


def seeded_tensors(shapes):
    """About as PyTorch begins them, but with no layer at zero."""

    def drawn(name, shape):
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if len(shape) == 1:
            return values / 10 + name.endswith("weight")
        return values if "_emb." in name else values / (3 * np.prod(shape[1:])) ** 0.5

    return {name: drawn(name, shape).astype(np.float32) for name, shape in shapes.items()}


def write_spawn(folder, players, frames, actions, small, large):
    for number in range(2):
        rng, own = np.random.RandomState(number), folder / str(number)
        own.mkdir(parents=True)
        for name, size in (("low_res", small), ("full_res", large)):
            np.save(own / f"{name}.npy", rng.randint(0, 256, (frames, 3 * players, *size), np.uint8))
        for name in ("act", "next_act"):
            np.save(own / f"{name}.npy", (rng.random_sample((frames, actions)) < 0.1).astype(np.int64))


def presses(kind):
    """For each frame and player, the controls as we name them."""
    if kind == "atari":
        held = [{"fire": 1}, {"right": 1}, {"left": 1}, {}, {"right": 1, "fire": 1}, {"left": 1, "fire": 1}]
        return [[held[frame % 6]] for frame in range(FRAMES)]
    if kind == "csgo":
        held = [{"w": 1, "mouse_dx": 55}, {"space": 1, "mouse_left": 1}, {"d": 1, "mouse_dy": -9}, {"r": 1, "3": 1}]
        return [[held[frame % 4]] for frame in range(FRAMES)]
    held = [{"gas": 1}, {"gas": 1, "steering": -0.4}, {"brake": 1}, {"steering": 0.6}, {}]
    return [[held[frame % 5], held[(2 * frame + 1) % 5]] for frame in range(FRAMES)]
