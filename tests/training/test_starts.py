import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.games.runs import MIDWAY, PIECE
from worldmodel.training.starts import starts_of


def test_play_starts_from_each_different_opening_of_a_game(tmp_path):
    def episode(level, extras):
        frames = np.full((2, *toy.SPEC.frame_shape), level, np.uint8)
        return wm.Episode(frames, np.zeros((1, 1, 2), np.float32), extras)

    others = episode(6, {PIECE: "2"}), episode(8, {MIDWAY: "yes"})
    wm.write_episodes(tmp_path, toy.SPEC, [episode(5, {}), *others, episode(5, {}), episode(7, {})])
    assert starts_of(wm.open_episodes(tmp_path))[0][:, 0, 0, 0, 0].tolist() == [5, 7]


@pytest.mark.parametrize(
    ("levels", "start"), [([9, 3, 3, 3, 3, 3], 3), ([1, 2, 3, 4, 5, 6], 1), ([1, 1, 1, 1, 1, 2], 1)]
)
def test_a_consoles_first_flash_is_no_opening(tmp_path, levels, start):
    frames = np.ones((6, *toy.SPEC.frame_shape), np.uint8) * np.uint8(levels).reshape(6, 1, 1, 1, 1)
    wm.write_episodes(tmp_path, toy.SPEC, [wm.Episode(frames, np.zeros((5, 1, 2), np.float32))])
    assert (starts_of(wm.open_episodes(tmp_path))[0] == start).all()
