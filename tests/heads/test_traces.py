"""The variables' memory of what the pictures showed, and the mistakes that they learn to mend."""

import dataclasses

import jax
import numpy as np
import pytest
import turret
from flax import nnx

import worldmodel as wm
from worldmodel.core.schedule import Schedule
from worldmodel.core.tracking import ROWS, Tracker
from worldmodel.heads.census import COUNTS, Traces
from worldmodel.heads.mistakes import with_mistakes


@pytest.mark.parametrize(("frames", "variables"), [(1, 1), (3, 4), (5, 7)])
def test_a_world_holds_the_traces_that_training_shows(frames, variables):
    traces, rng = Traces(frames, nnx.Rngs(0)), np.random.default_rng(frames)
    counts, tracked = (
        np.float32(rng.integers(20, size=(2, 9, 2, COUNTS))),
        np.float32(rng.random((2, 2, ROWS, variables))),
    )
    held, trained = tracked, traces.in_clips(counts, np.arange(1, 9))
    for time in range(1, 9):
        now = traces.after(held, counts[:, time - 1], counts[:, time])
        np.testing.assert_allclose(now, trained[:, time - 1], atol=1e-5)
        held = traces.kept_in(held, now)
    np.testing.assert_array_equal(held[:, :, :ROWS], tracked)


@pytest.mark.slow
def test_a_life_goes_some_frames_after_the_flash_that_cost_it(tmp_path, without_pictures):
    def episode(seed):
        flashes, frames = np.zeros(120, bool), np.zeros((120, 1, 12, 20, 3), np.uint8)
        flashes[np.random.default_rng(seed).choice(np.arange(16, 110, 3), 4, replace=False)] = True
        frames[flashes, :, 4:10, 4:12] = 255
        return wm.Episode(frames, np.zeros((119, 1, 1)), {"lives": 4 - np.roll(flashes, 6).cumsum()})

    wm.write_episodes(tmp_path / "store", wm.Spec(12, 20, 1, 10, ["wait"], ["lives"]), map(episode, range(30)))
    codec, dynamics = turret.FAMILIES["delta"]
    few, head = Schedule(1, 2), dataclasses.replace(turret.HEAD, picture_width=4, memory=8)
    preset = wm.Preset(codec, Schedule(), dynamics, few, variables=head, reader_training=few)
    preset = dataclasses.replace(preset, variables_training=Schedule(400, 16, 1e-2, save_every=1000))
    engine, real = wm.load(wm.train(preset, data=tmp_path / "store", out=tmp_path / "run")), episode(1000)
    state, lives = engine.reset(real.frames[None, :1], variables={"lives": 4}), [4]
    for latent in np.asarray(engine.encode(real.frames))[:-1]:
        # The head is shown the real frames, since this world model has learnt nothing.
        recent = state.rows.recent._replace(before=state.rows.recent.last, last=jax.numpy.asarray(latent[None]))
        state = engine.step(state.replace(recent=jax.tree.map(jax.numpy.copy, recent)), 0)[0]
        state = state.replace(recent=recent)
        lives.append(int(engine.variables(state)["lives"][0, 0]))
    assert lives == real.extras["lives"].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_clip_with_a_mistake_differs_in_one_count_or_flag_and_teaches_that_alone(seed):
    tracker = Tracker(turret.VARIABLES)
    clips = np.float32(np.random.default_rng(seed).random((200, 4, 2, ROWS, 4)))
    mistaken, teaches = map(np.asarray, with_mistakes(tracker, clips, 0.5, jax.random.split(jax.random.key(seed), 200)))
    differs = (mistaken != clips).any(axis=(1, 3))
    has_one = differs.any(axis=(1, 2))
    assert 0.35 < has_one.mean() < 0.65 and teaches[~has_one].all() and (teaches[has_one].sum(axis=1) == 1).all()
    assert (differs.any(axis=1) == teaches)[has_one].all() and not differs[..., 2:].any()
    assert (differs[:, 0, 1] == differs[:, 1, 1]).all() and (differs[:, 0, 0] != differs[:, 1, 0]).any()
