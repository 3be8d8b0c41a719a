import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.games.runs import PIECE
from worldmodel.training.starts import starts_of


def test_play_starts_from_each_different_opening_of_a_game(tmp_path):
    def episode(level, extras):
        frames = np.full((2, *toy.SPEC.frame_shape), level, np.uint8)
        return wm.Episode(frames, np.zeros((1, 1, 2), np.float32), extras)

    wm.write_episodes(tmp_path, toy.SPEC, [episode(5, {}), episode(6, {PIECE: "2"}), episode(5, {}), episode(7, {})])
    assert starts_of(wm.open_episodes(tmp_path))[0][:, 0, 0, 0, 0].tolist() == [5, 7]


@pytest.mark.parametrize(
    ("levels", "start"), [([9, 3, 3, 3, 3, 3], 3), ([1, 2, 3, 4, 5, 6], 1), ([1, 1, 1, 1, 1, 2], 1)]
)
def test_a_consoles_first_flash_is_no_opening(tmp_path, levels, start):
    frames = np.ones((6, *toy.SPEC.frame_shape), np.uint8) * np.uint8(levels).reshape(6, 1, 1, 1, 1)
    wm.write_episodes(tmp_path, toy.SPEC, [wm.Episode(frames, np.zeros((5, 1, 2), np.float32))])
    assert (starts_of(wm.open_episodes(tmp_path))[0] == start).all()


@pytest.mark.parametrize(("repeats", "starts"), [(6, [5]), (2, [5, 6, 7])])
def test_an_opening_that_recurs_is_the_games_and_the_others_are_practice(tmp_path, repeats, starts):
    clips = (np.full((2, *toy.SPEC.frame_shape), level, np.uint8) for level in [5] * repeats + [6, 7])
    wm.write_episodes(tmp_path, toy.SPEC, [wm.Episode(each, np.zeros((1, 1, 2), np.float32)) for each in clips])
    assert starts_of(wm.open_episodes(tmp_path))[0][:, 0, 0, 0, 0].tolist() == starts
