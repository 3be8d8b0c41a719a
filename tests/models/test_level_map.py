"""Stitching a level from recordings, and finding a view in it."""

import types

import jax.numpy as jnp
import numpy as np
import pytest

import worldmodel as wm
from worldmodel.heads.census import BINS, census
from worldmodel.models.delta.canvas import Canvas
from worldmodel.models.delta.level_map import UNKNOWN, LevelMap, stitched
from worldmodel.models.delta.memory import BEFORE, COLOUR, OFF_MAP, Memory, field

CANVAS, LENGTH = Canvas((1, 40, 48), (0, 3), (8, 0)), 200


def view(level, at, hero=20):
    picture = np.pad(level[:, at : at + 48], ((8, 0), (0, 0)), constant_values=6)
    picture[30:33, hero : hero + 2] = 7
    return picture


def recordings(level, rng):
    """No walk sees all of the level, most begin at column 60, and a blank screen follows each."""
    episodes = []
    for start, way, frames in ((60, 1, 35), (60, -1, 60), (60, 1, 9), (100, 1, 70), (60, -1, 5)):
        places = np.clip(start + way * np.cumsum([0, *rng.integers(1, 4, frames)]), 0, LENGTH - 48)
        pictures = [view(level, at, rng.integers(46)) for at in places] + [np.full((40, 48), 6)] * 2
        episodes.append(np.array(pictures, np.uint8)[:, None, ..., None])
    return types.SimpleNamespace(
        lengths=[*map(len, episodes)], read=lambda index, start, stop: {"latents": episodes[index][start:stop]}
    )


@pytest.mark.parametrize("seed", range(3))
def test_walks_that_overlap_give_the_whole_level_and_its_start(seed):
    level = (rng := np.random.default_rng(seed)).integers(0, 6, (32, LENGTH))
    found = stitched(recordings(level, rng), CANVAS, LENGTH + 10)
    assert np.mean(found["colours"][:, :LENGTH] == level) > 0.995
    assert (found["colours"][:, LENGTH:] == UNKNOWN).all() and found["start"] == 60


def test_a_hero_who_always_begins_in_one_place_is_not_scenery():
    level = (rng := np.random.default_rng(0)).integers(0, 6, (32, LENGTH))

    def walk():
        """He walks to the middle before the view scrolls."""
        pictures = [view(level, 0, hero) for hero in range(2, 22, 2)]
        pictures += [view(level, at) for at in np.cumsum(rng.integers(1, 4, 20))]
        return np.array(pictures, np.uint8)[:, None, ..., None]

    episodes = [walk() for _ in range(9)]
    latents = types.SimpleNamespace(
        lengths=[30] * 9, read=lambda index, start, stop: {"latents": episodes[index][start:stop]}
    )
    np.testing.assert_array_equal(stitched(latents, CANVAS, LENGTH)["colours"][:, :48], level[:, :48])


def test_a_level_that_is_wider_than_its_map_is_refused():
    level = (rng := np.random.default_rng(0)).integers(0, 6, (32, LENGTH))
    with pytest.raises(wm.UserError, match="at least 200 pixels wide"):
        stitched(recordings(level, rng), CANVAS, 150)


def test_the_map_fills_the_margins_and_marks_what_is_not_on_it():
    level, its_map = np.random.default_rng(0).integers(0, 6, (32, LENGTH)), LevelMap(CANVAS, LENGTH)
    its_map.colours.set_value(jnp.float32(level))
    its_map.start.set_value(jnp.float32([60]))
    pictures = jnp.array([view(level, 101), np.full((40, 48), 6)])[:, None]
    words = np.asarray(its_map.laid_under(CANVAS.spread(Memory.at_rest(pictures, np.zeros(1), 5).words), 5))[:, 0]
    is_hero = field(words[0], COLOUR) == 7
    assert is_hero.sum() == 6 and (field(words[0], OFF_MAP, 1) == is_hero).all()
    np.testing.assert_array_equal(field(words[:, 8:], BEFORE), [level[:, 93:157], level[:, 52:116]])
    np.testing.assert_array_equal(field(words[0, 8:, 56:], COLOUR), level[:, 149:157])
    assert (field(words[:, :8], BEFORE) == 6).all()


def test_a_census_sees_a_sprite_go_and_not_move():
    pictures = np.zeros((3, 64, 64, 1), np.uint8)
    pictures[0, 5:9, 5:9] = pictures[1, 40:44, 21:25] = 3
    here, there, gone = np.asarray(census(pictures))
    np.testing.assert_array_equal(here[:BINS], there[:BINS])
    assert np.abs(here - gone)[:BINS].sum() > 32
    assert [np.flatnonzero(each[BINS:]).tolist() for each in (here, there)] == [
        [2, 3, 4, 34, 35, 36],
        [20, 21, 42, 43, 44],
    ]
