"""The codec of a backdrop and sprites, on a made-up screen."""

import dataclasses

import jax
import numpy as np
import pytest
import toy
from flax import nnx

import worldmodel as wm
from parallel.axis import Axis
from worldmodel.cli import main
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import filled
from worldmodel.recipes.montezuma.sprite_codec import SpriteCodecConfig

SPEC = wm.Spec(30, 40, players=1, fps=10, controls=("go",))
CONFIG = SpriteCodecConfig(("ffffff", "#FF0000"), hud_rows=4, side=8, poses=4, band=8, pages=8)
RED, WHITE, YELLOW = (255, 0, 0), (255, 255, 255), (255, 255, 0)


def screen(hero, ghost=None, lives=3, has_hat=False):
    """The lives are as red as the hero."""
    view = np.zeros((30, 40, 3), np.uint8)
    view[::4, :, 2], view[1:3, 2 : 2 + 8 * lives] = 160, RED
    for place, colour in ((ghost, WHITE), (hero, RED)):
        if place is not None:
            view[place[0] - 1 : place[0] + 2, place[1] - 1 : place[1] + 2] = colour
    if has_hat:
        view[hero[0] - 2, hero[1] - 1 : hero[1] + 2] = YELLOW
    return view[None]


def screens(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        ghost = rng.integers((7, 26), (29, 39)) if rng.random() < 0.8 else None
        yield screen(rng.integers((7, 1), (29, 18)), ghost, rng.integers(1, 4), rng.random() < 0.1)


def collected(config=CONFIG):
    weights = config.initial(SPEC, lambda most: screens(0, 200))
    return jax.tree.map(jax.numpy.asarray, filled(jax.eval_shape(lambda: config.build(SPEC, nnx.Rngs(0))), weights))


def test_unseen_screens_come_back_exactly_and_a_sprite_is_its_place():
    codec = collected()
    round_trip = jax.jit(lambda frame: toy.decoded(codec, codec.encode(frame, Axis()), Axis()))
    for frame in screens(1, 60):
        np.testing.assert_array_equal(round_trip(frame), frame)
    digits = np.asarray(codec.encode(screen((12, 9), (20, 33)), Axis()))
    assert digits.shape == codec.latent.shape
    assert digits.ravel()[[4, 5, 7, 8]].tolist() == [20, 33, 12, 9]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sprites": ("red",)}, "six hex digits"),
        ({"pages": 3}, "4 bands need a page each"),
        ({"sprites": ("ff0000",)}, "name every thing that moves"),
        ({"sprites": (*CONFIG.sprites, "00ff00")}, "Sprite 3 is never seen"),
    ],
)
def test_settings_that_do_not_fit_the_game_are_named(changes, cause):
    with pytest.raises(UserError, match=cause):
        collected(dataclasses.replace(CONFIG, **changes))


@pytest.mark.slow
def test_a_world_model_learns_to_move_a_sprite_by_whole_pixels(tmp_path):
    def episode(seed):
        goes = np.random.default_rng(seed).integers(0, 2, 63)
        frames = [screen((10, 2 + 3 * (n % 5)), (20, 24 + at % 2 * 12)) for at, n in enumerate(np.cumsum([0, *goes]))]
        return wm.Episode(np.stack(frames), goes.reshape(-1, 1, 1).astype(np.float32))

    wm.write_episodes(tmp_path / "store", SPEC, map(episode, range(4)))
    flags = "--codec.sprites ffffff ff0000 --codec.hud-rows 4 --codec.side 8 --codec.band 8 --codec.poses 2"
    flags += " --dynamics.layers 1 --dynamics.width 64 --dynamics-training.batch 8 --steps 200"
    main(["train", "montezuma", "--data", str(tmp_path / "store"), "--out", str(tmp_path / "run"), *flags.split()])
    engine, real = wm.load(tmp_path / "run", "seq=2,space=2"), episode(9)
    state = engine.reset(frames=real.frames[None, :1])
    for action, frame in zip(real.actions[:20], real.frames[1:], strict=False):
        state, drawn = engine.step(state, action)
        np.testing.assert_array_equal(drawn[0], frame)
