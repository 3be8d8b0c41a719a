import os
import signal

import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.games import doom as real_doom
from worldmodel.games.recording import record


def test_it_has_the_bundled_models_spec(doom_store, doom):
    assert doom_store.spec == doom.spec
    assert sum(len(episode.frames) for episode in doom_store) == 1024


def test_the_bot_uses_every_control_and_rests(doom_store):
    actions = np.concatenate([episode.actions[:, 0] for episode in doom_store])
    assert actions.mean(axis=0).min() > 0.01
    assert (actions.sum(axis=1) == 0).mean() > 0.05


def test_a_turn_shows_in_the_very_next_frame(doom_store):
    left, right = (doom_store.spec.controls.index(name) for name in ("left", "right"))
    expected, seen = [], []
    for episode in doom_store:
        middle = episode.frames[:, 0, 20:60].astype(np.float32)
        for before, after, action in zip(middle, middle[1:], episode.actions[:, 0], strict=False):
            errors = [np.abs(np.roll(before, shift, axis=1) - after)[:, 32:96].mean() for shift in (-7, 0, 7)]
            expected.append(action[left] - action[right])
            seen.append(np.argmin(errors) - 1)
    # Only where the turn changes would a shift of one frame show.
    changes = np.flatnonzero(np.diff(expected)) + 1
    assert len(changes) > 30
    assert np.mean(np.array(seen)[changes] == np.array(expected)[changes]) > 0.9


def test_a_recording_carried_on_equals_one_made_in_one_go(doom_store, tmp_path):
    record("doom", tmp_path, frames=256, seed=4242)
    longer = record("doom", tmp_path, frames=512, seed=4242)
    assert len(longer) == 2
    np.testing.assert_array_equal(longer[1].frames, doom_store[1].frames)
    with pytest.raises(wm.UserError, match="another recording"):
        record("doom", tmp_path, frames=1024, seed=1)


def test_stock_scenarios_record(tmp_path):
    assert "my_way_home" in real_doom.levels()
    store = record("doom", tmp_path, frames=200, seed=0, level="deadly_corridor")
    assert sum(len(episode.frames) for episode in store) == 200
    assert store[0].frames.std() > 10


def test_ctrl_c_keeps_the_finished_episodes(tmp_path):
    process = toy.start_command("record", "doom", "store", "--frames", 200_000, cwd=tmp_path)
    toy.wait_until((tmp_path / "store" / "part-000000.array_record").exists)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "Finished work is kept" in errors
    assert "Traceback" not in errors
    assert len(wm.open_episodes(tmp_path / "store")[-1].frames) == 256
    assert os.listdir(tmp_path) == ["store"]
