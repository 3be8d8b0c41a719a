import tracemalloc

import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.data import summary
from worldmodel.data.store import append_episodes, create_store, writing_alone


def warnings_of(path, spec, episodes, **source):
    with writing_alone(create_store(path, spec, source)) as store:
        append_episodes(store, episodes)
    return "\n".join(summary.summarise(wm.open_episodes(path)).warnings())


def logged_early(episode, frames):
    late, early = max(-frames, 0), max(frames, 0)
    stop = len(episode.actions)
    return wm.Episode(episode.frames[late : stop + 1 - early], episode.actions[early : stop - late])


def panning(control, frames=700, players=1):
    """Each player's view slides as fast as that player's control says, which is held for a few frames at a time."""
    rng = np.random.default_rng(0)
    values = np.repeat(rng.integers(control.low, control.high + 1, (frames, players)), rng.geometric(0.3, frames), 0)
    values = values[: frames - 1]
    places = np.vstack([np.zeros(players), np.cumsum(values, axis=0)])[..., None] + np.arange(16)
    rows = (128 + 100 * np.sin(places / 5)).astype(np.uint8)
    pictures = np.broadcast_to(rows[:, :, None, :, None], (frames, players, 8, 16, 3))
    return wm.Spec(8, 16, players, 30, [control]), wm.Episode(pictures, values[..., None].astype(np.float32))


@pytest.mark.parametrize("early", [-1, 12])
@pytest.mark.slow
def test_a_shifted_log_of_doom_is_named_with_its_mend(doom_store, tmp_path, early):
    spec = doom_store.spec.with_variables(())
    found = warnings_of(tmp_path, spec, [logged_early(episode, early) for episode in doom_store])
    assert f"with --shift {early}{'.' if early < 0 else ','}" in found


def test_a_sound_store_gets_no_warning_but_its_size(doom_store, tmp_path, capsys):
    wm.write_episodes(tmp_path, doom_store.spec, doom_store)
    main(["inspect", str(tmp_path)])
    output = capsys.readouterr().out
    assert "in the very next frame" in output
    assert output.count("warning") == output.count("warning: 1,024 frames is enough for a test") == 1


@pytest.mark.parametrize(
    "control", [wm.Control("mouse_dx", "movement", -3, 3), wm.Control("gear", "choice", 0, 3), wm.Control.stick("x")]
)
def test_any_kind_of_control_shows_a_shift_and_the_mend_counts_from_the_recordings(tmp_path, control):
    spec, episode = panning(control, frames=300, players=2)
    assert "--shift 3." in warnings_of(tmp_path, spec, [logged_early(episode, -2)], shift=5)


def test_actions_that_have_nothing_to_do_with_the_picture_name_no_shift(doom_store, tmp_path):
    mixed = [wm.Episode(doom_store[n].frames, doom_store[n - 1].actions) for n in range(len(doom_store))]
    wm.write_episodes(tmp_path, doom_store.spec.with_variables(()), mixed)
    assert summary.summarise(wm.open_episodes(tmp_path)).lag is None


def test_controls_that_teach_nothing(tmp_path, capsys):
    kinds = [wm.Control.stick("drifting"), wm.Control("parked", "choice", 0, 4)]
    spec = wm.Spec(12, 20, 1, 30, ["fine", "idle\x1b[2J", "stuck", "once", *kinds])
    episode, steps = toy.episode(0, 301), np.arange(300)
    columns = [episode.actions[:, 0, 0], 0 * steps, steps > 0, steps == 9, np.cos(steps), 0 * steps + 2]
    wm.write_episodes(tmp_path, spec, [wm.Episode(episode.frames, np.stack(columns, axis=1)[:, None])])
    main(["inspect", str(tmp_path)])
    output = capsys.readouterr().out
    assert [line[9:].split(",")[0] for line in output.splitlines() if "warning" in line][:5] == [
        r"idle\x1b[2J is never used",
        "stuck is always on",
        "once is hardly used",
        "parked is always on",
        "Nobody ever lets go of everything",
    ]
    assert "\x1b" not in output


def test_a_capture_at_twice_the_games_rate_is_told_through_a_codecs_noise(tmp_path):
    spec, episode = panning(wm.Control("x", "stick", 2, 3, 2), frames=100)
    frames = np.repeat(episode.frames, 2, axis=0)
    frames[2::2, 0, 0, :4] += 20
    found = warnings_of(tmp_path, spec, [wm.Episode(frames, np.repeat(episode.actions, 2, axis=0)[[0, *range(198)]])])
    assert "50% of the frames repeat" in found
    assert "--fps 15." in found


@pytest.mark.parametrize("is_played", [True, False])
def test_a_freeze_is_placed_and_a_rest_is_not_one(tmp_path, is_played):
    episode = toy.episode(0, 390)
    episode.frames[150:331] = 0
    episode.actions[150:331] *= is_played
    found = warnings_of(tmp_path, toy.SPEC, [toy.episode(1, 5), episode])
    assert ("frozen for 180 frames" in found) == ("6 s, from frame 150 of episode 1" in found) == is_played


def test_the_shortest_stores(tmp_path):
    assert "2 frames is enough for a test" in warnings_of(tmp_path / "two", toy.SPEC, [toy.episode(0, 2)])
    with pytest.raises(wm.UserError, match="no play yet"):
        warnings_of(tmp_path / "one", toy.SPEC, [toy.episode(0, 1)])


def test_memory_does_not_grow_with_the_store(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "LAG_STEPS", 450)
    monkeypatch.setattr(summary, "PIECE_STEPS", 32)
    peaks = []
    for frames in (450, 1800):
        wm.write_episodes(tmp_path / str(frames), toy.SPEC, [toy.episode(0, frames)])
        tracemalloc.start()
        assert summary.summarise(wm.open_episodes(tmp_path / str(frames))).lag == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
