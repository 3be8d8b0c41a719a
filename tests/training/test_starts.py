import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.games.runs import PIECE
from worldmodel.training.starts import UNDER_WAY, starts_of


@pytest.mark.parametrize(("intro", "first"), [(1, 0), (12, 12 + UNDER_WAY), (40, 0)])
def test_play_starts_from_a_games_opening_and_after_any_intro(tmp_path, intro, first):
    def episode(number, extras):
        """Red is the frame's number, green the episode's once the intro is over, and blue marks a later piece."""
        frames = np.zeros((40, *toy.SPEC.frame_shape), np.uint8)
        frames[..., 0], frames[intro:, ..., 1] = np.arange(40)[:, None, None, None], number
        frames[..., ::2, 2] = 255 * bool(extras)
        return wm.Episode(frames, np.zeros((39, 1, 2), np.float32), extras)

    wm.write_episodes(tmp_path, toy.SPEC, [episode(0, {}), episode(1, {PIECE: "2"}), episode(2, {})])
    starts = starts_of(wm.open_episodes(tmp_path).reader)
    assert starts[:, 0, 0, 0].tolist() == ([[first, 0, 0], [first, 2, 0]] if first else [[0, 0, 0]])
