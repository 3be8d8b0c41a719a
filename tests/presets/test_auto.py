import dataclasses
import itertools
import math
import tomllib
import types
from time import monotonic

import numpy as np
import pixel_art
import pytest
from brief import RECIPE
from etils import epath

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.placing import place
from worldmodel.models.delta.canvas import Canvas
from worldmodel.presets.auto import run as auto
from worldmodel.presets.auto.choice import USUAL_FLOPS, Scale, choose
from worldmodel.presets.auto.survey import Survey, survey
from worldmodel.training import time_limit
from worldmodel.training.folder import saved_steps
from worldmodel.training.time_limit import Pace, TimeLimit, Times, times_of

ATARI = wm.Spec(210, 160, 1, 15, ["fire"])
FLAT = Survey(40_000, 256, 9, 9, math.inf, 0.002, Canvas((1, 210, 160)), 14)
SHADED = dataclasses.replace(FLAT, colours=9000, palette=32, palette_psnr=28, changing=0.4, busy_cells=500)


@pytest.fixture
def clock(monkeypatch):
    """It goes on by `tick` seconds whenever it is read, so that no test depends on the machine's speed."""
    clock = types.SimpleNamespace(now=0.0, tick=1.0)

    def monotonic():
        clock.now += clock.tick
        return clock.now

    for module in (time_limit, auto):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=monotonic))
    return clock


@pytest.mark.parametrize(("scroll", "reach", "hud"), [(0, (0, 0), (0, 0)), (3, (0, 3), (pixel_art.HUD_ROWS, 0))])
def test_the_survey_finds_the_colours_the_camera_and_the_hud(tmp_path, scroll, reach, hud):
    found = survey(pixel_art.store(tmp_path / "store", episodes=3, scroll=scroll))
    assert (found.colours, found.palette_psnr, found.canvas.reach, found.canvas.hud) == (4, math.inf, reach, hud)
    assert 1 <= found.busy_cells <= 8


def test_noise_gets_no_palette(tmp_path):
    episode = pixel_art.episode(0, 100)
    noisy = np.random.default_rng(0).integers(0, 60, episode.frames.shape, np.uint8) + episode.frames // 2
    wm.write_episodes(tmp_path / "store", pixel_art.SPEC, [wm.Episode(noisy, episode.actions)])
    preset, reasons = choose(pixel_art.SPEC, survey(wm.open_episodes(tmp_path / "store")), USUAL_FLOPS, 1)
    assert type(preset.dynamics).__name__ == "DiTConfig" and "autoencoder" in reasons[1]


@pytest.mark.parametrize(("found", "family"), [(FLAT, "DeltaConfig"), (SHADED, "DiTConfig")])
def test_more_compute_buys_more_until_the_recordings_run_out(found, family):
    def size(times, frames=10**9):
        preset = choose(ATARI, dataclasses.replace(found, frames=frames), times * USUAL_FLOPS, 3).preset
        assert type(preset.dynamics).__name__ == family and preset.dynamics_training.batch % 3 == 0
        return preset.dynamics.layers * preset.dynamics.width**2, preset.dynamics_training.batch

    sizes = [size(10.0**power) for power in range(-3, 6)]
    assert sizes == sorted(sizes) and sizes[-1][0] > 100 * sizes[3][0]
    assert size(1e5, frames=40_000) == size(1e3, frames=40_000) < size(1e3)


@pytest.mark.parametrize(("side", "episode", "times"), [(9, 8, 1e-3), (1080, 12, 1), (64, 300, 3e4)])
def test_what_is_chosen_can_be_built(side, episode, times):
    spec = wm.Spec(side, side + 3, 2, 10, ["a"])
    for found in (FLAT, SHADED):
        found = dataclasses.replace(found, frames=10**9, episode=episode, canvas=Canvas(spec.frame_shape[:3]))
        preset = choose(spec, found, times * USUAL_FLOPS, 1).preset
        assert preset.dynamics.clip_frames <= episode
        ModelConfig(spec, preset.codec, dataclasses.replace(preset.dynamics, layers=3)).abstract()


def test_a_pace_ends_on_time_though_the_machine_slows_down(clock):
    pace = Pace(lambda first: 1000)
    for step in itertools.count():
        clock.tick = 1 if step < 300 else 4
        if pace.steps_left() == 1:
            break
    assert 990 < clock.now <= 1000


def test_a_resume_leaves_finished_stages_alone_and_a_late_start_is_warned_of(tmp_path, capsys):
    (tmp_path / "sketch" / "500").mkdir(parents=True)
    limit = TimeLimit(epath.Path(tmp_path), Times(10, 10), monotonic() - 60, 0.2)
    paced = [limit.pace(f"{stage}_training") is not None for stage in ("variables", "reader", "sketch", "dynamics")]
    assert paced == [False, False, True, True] and "warning" not in "".join(capsys.readouterr())
    TimeLimit(epath.Path(tmp_path), Times(10, 10), monotonic() - 570, 0.2).pace("dynamics_training")
    assert "--minutes 20 or more" in "".join(capsys.readouterr())


def idle(episode):
    return wm.Episode(episode.frames, 0 * episode.actions)


@pytest.mark.parametrize(
    ("episodes", "flags", "message"),
    [
        ([pixel_art.episode(0, 100)], [], "100 frames, which is too little"),
        ([pixel_art.episode(0, 5)] * 400, [], "about 5 frames"),
        ([idle(pixel_art.episode(0, 100))] * 20, [], "No control ever changes"),
        (
            [wm.Episode(0 * pixel_art.episode(0, 100).frames, pixel_art.episode(0, 100).actions)] * 20,
            [],
            "Nothing moves",
        ),
        ([pixel_art.episode(0, 100)], ["--minutes", "0"], "minutes must be"),
        ([pixel_art.episode(0, 100)], ["--minutes", "nan"], "minutes must be"),
    ],
)
def test_what_cannot_be_learnt_is_refused_before_any_training(tmp_path, episodes, flags, message):
    wm.write_episodes(tmp_path / "store", pixel_art.SPEC, episodes)
    with pytest.raises(SystemExit, match=message):
        main(["train", "--out", str(tmp_path / "run"), "auto", "--data", str(tmp_path / "store"), *flags])
    assert not (tmp_path / "run").exists()


def test_minutes_and_steps_each_have_their_own_presets(tmp_path):
    for preset, given in (("auto", {"steps": 5}), ("tiny", {"minutes": 5}), ("auto", {})):
        with pytest.raises(wm.UserError, match=r"Leave out steps|minutes is for|--data"):
            wm.train(preset, out=tmp_path, **given)


@pytest.mark.slow
def test_a_run_of_another_preset_is_left_alone(tmp_path, lamp_store, without_pictures):
    wm.train(RECIPE, data=lamp_store, out=tmp_path, steps=1)
    with pytest.raises(wm.UserError, match="not begun by train auto"):
        wm.train("auto", data=lamp_store, out=tmp_path)


@pytest.mark.slow
def test_it_ends_on_time_goes_on_with_more_and_learns_to_steer_a_dot(tmp_path, clock, monkeypatch, without_pictures):
    store, run = pixel_art.store(tmp_path / "store"), tmp_path / "run"
    monkeypatch.setattr(auto, "all_devices", lambda _: place(None))
    # The same steps, on a network that a test can afford.
    monkeypatch.setattr(Scale, "transformer", lambda *_: {"layers": 1, "width": 32, "heads": 1})
    clock.tick = 0.5

    def steps_after(minutes, **given):
        wm.train("auto", out=run, minutes=minutes, **given)
        assert times_of(run).spent == pytest.approx(minutes or 5, rel=0.15)
        steps = tomllib.loads((run / "recipe.toml").read_text())["dynamics_training"]["steps"]
        assert max(saved_steps(run / "dynamics")) == steps
        return steps

    first = steps_after(2, data=store)
    assert first == steps_after(2) == pytest.approx(225, abs=15)

    def stop(stage, step, metrics):
        if step > 420:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wm.train("auto", out=run, minutes=5, callback=stop)
    assert times_of(run).limit == 5 and not times_of(run).is_finished
    assert steps_after(None) == pytest.approx(580, abs=25)

    negative = [wm.Episode(255 - each.frames, each.actions) for each in store]
    wm.write_episodes(tmp_path / "negative", pixel_art.SPEC, negative)
    with pytest.raises(wm.UserError, match="other colours"):
        wm.train("tiny", data=tmp_path / "negative", out=tmp_path / "tuned", init=run)

    engine, unseen = wm.load(run), pixel_art.episode(99, 40)
    state = engine.reset(unseen.frames[None, :4], unseen.actions[None, :3])
    for time in range(3, 39):
        state, frames = engine.step(state, unseen.actions[time])
        assert pixel_art.dots(frames) == pixel_art.dots(unseen.frames[time + 1])
