import dataclasses
import importlib.util
import json
import shutil
import sys

import av
import cv2
import hypothesis
import jax
import numpy as np
import pytest
import toy
import turret

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.evaluation.bench import Benchmark, flops_per_frame, made_up_script
from worldmodel.evaluation.scores import score
from worldmodel.evaluation.timing import overlapped_fps


def panning(speed, blur=2.0):
    """One clip of a camera that moves over a texture at `speed` pixels a frame."""
    texture = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((96, 512, 3)), (0, 0), blur)
    picture = np.clip(128 + 300 * texture, 0, 255).astype(np.uint8)
    return np.stack([np.roll(picture, speed * time, axis=1)[:, :128] for time in range(20)])[None]


@pytest.mark.parametrize(("speed", "agreement"), [(2, 1.0), (1, 0.8), (0, 0.0), (-2, -1.0)])
def test_motion_scores_direction_and_speed(speed, agreement):
    scores = score(panning(2), panning(speed))
    assert scores["motion"] == pytest.approx(agreement, abs=0.03)
    assert scores["turning_late"] == pytest.approx(agreement, abs=0.03)
    assert scores["detail"] == pytest.approx(1, abs=0.05)


def test_a_frozen_picture_gains_nothing_and_blur_loses_detail():
    assert score(panning(2), panning(0))["psnr_gain"] == 0
    assert score(panning(2), panning(2, blur=4.0))["detail_late"] < 0.5


@pytest.mark.slow
def test_eval_reports_true_and_other_actions(lamp_run, lamp_store, tmp_path, capsys):
    main(["eval", str(lamp_run), "--out", str(tmp_path), "--data", str(lamp_store.path), "--clips=4", "--long-play=9"])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["true_actions"]["psnr_gain"] > 10 > 3 > scores["other_actions"]["psnr_gain"]
    assert scores["codec"]["psnr_gain"] > 10 and scores["frozen"]["psnr_gain"] == 0
    printed = capsys.readouterr()
    assert "Scoring the 70 frames that the run held out" in printed.err and "Verdict: " in printed.out
    with np.load(tmp_path / "rollouts.npz") as rollouts:
        assert rollouts["real"].shape == rollouts["generated"].shape == (4, 65, 12, 20, 3)
        np.testing.assert_array_equal(rollouts["real"][:, 0], rollouts["generated"][:, 0])
        np.testing.assert_array_equal(toy.lamps(rollouts["real"]), toy.lamps(rollouts["generated"]))
    with av.open(str(tmp_path / "side_by_side.mp4")) as video:
        assert sum(1 for _ in video.decode()) == 4 * 65


@pytest.mark.slow
def test_eval_finds_the_episodes_that_a_run_held_out(lamp_run, lamp_store, tmp_path, monkeypatch, capsys):
    def scored(*words):
        monkeypatch.setattr("worldmodel.cli.eval.evaluate", lambda engine, codec, store, *_: sys.exit(list(store)))
        with pytest.raises(SystemExit) as stop:
            main(["eval", *map(str, words)])
        return stop.value.code

    run = shutil.copytree(lamp_run, tmp_path / "run")
    assert "Give a store that it never saw" in scored(run)
    recipe = run / "recipe.toml"
    recipe.write_text(f"data = {str(lamp_store.path)!r}\n{recipe.read_text()}")
    wm.write_episodes(tmp_path / "grown", toy.SPEC, [*lamp_store, toy.episode(9, 70)])
    for (episode,) in (scored(run), scored(run / "model"), scored(run, "--data", tmp_path / "grown")):
        np.testing.assert_array_equal(episode.frames, lamp_store[3].frames)
    # A later capture has added a control, and another has them in another order.
    for name, controls, columns in (("wider", ["red", "blue", "f1"], [0, 1, 0]), ("other", ["blue", "red"], [1, 0])):
        episodes = [wm.Episode(each.frames, each.actions[..., columns]) for each in lamp_store]
        wm.write_episodes(tmp_path / name, wm.Spec(12, 20, 1, 30, controls), episodes)
        (episode,) = scored(run, "--data", tmp_path / name)
        np.testing.assert_array_equal(episode.actions, lamp_store[3].actions)
    assert "has never seen f1" in capsys.readouterr().err
    assert len(scored(shutil.copytree(run / "model", tmp_path / "alone"), "--data", lamp_store.path)) == 6
    assert "was trained on these episodes" in capsys.readouterr().err
    header = run / "run.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"held_out": 0.0}))
    assert len(scored(run)) == 6 and "was trained on these episodes" in capsys.readouterr().err


@hypothesis.given(numbers=hypothesis.strategies.sets(hypothesis.strategies.integers(0, 5)))
def test_some_of_a_stores_episodes_read_as_they_do_in_the_whole(lamp_store, numbers):
    assert lamp_store.reader.parts > 1
    for number, episode in zip(sorted(numbers), lamp_store.only(sorted(numbers)), strict=True):
        np.testing.assert_array_equal(episode.frames, lamp_store[number].frames)


@pytest.mark.slow
def test_bench_prints_json_alone(lamp_run, capsys):
    flags = ["--count", "30", "--steps", "1", "--layout", "seq=1+space=1", "--beside", str(lamp_run)]
    main(["bench", "--json", str(lamp_run), *flags])
    result = json.loads(capsys.readouterr().out)
    assert (result["frames"], result["steps"], result["size"]) == (30, 1, "20x12")
    assert result["overlapped_fps"] > 0
    assert result["p99_ms"] >= result["median_ms"] > 0
    assert result["speedup"] == result["fps"] / result["plain"]["fps"]
    beside = result["beside"]
    assert beside["speedup"] == beside["other"]["median_ms"] / beside["step"]["median_ms"]


def test_every_sampling_pass_is_counted():
    model = toy.model()
    one, three = (flops_per_frame(model.config, steps) for steps in (1, 3))
    in_blocks = sum(w.size for w in jax.tree.leaves(model.dynamics.network.blocks) if w.ndim == 2)
    tokens = 15
    assert 2 * tokens * in_blocks < (three - one) / 2 < 4 * tokens * in_blocks


@pytest.mark.slow
def test_a_profile_names_the_stages(lamp_run, tmp_path, capsys):
    main(["bench", str(lamp_run), "--count", "5", "--steps", "1", "--no-plain", "--profile", str(tmp_path)])
    (trace,) = tmp_path.glob("**/*.xplane.pb")
    assert all(name in trace.read_bytes() for name in (b"advance/attention", b"advance/mlp", b"/decode/"))
    assert "xprof --logdir" in capsys.readouterr().out


def test_overlapped_driving_begins_each_step_before_it_fetches_the_last_frame():
    events = []

    class Frame:
        def __init__(self, action):
            self.action = action
            events.append(f"step {action}")

        def __array__(self, **_):
            events.append(f"fetch {self.action}")
            return np.zeros(1)

    overlapped_fps(Frame, np.arange(3))
    assert events == ["step 0", "step 1", "fetch 0", "step 2", "fetch 1", "fetch 2"]


needs_pytorch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs the bench extra")


@needs_pytorch
@pytest.mark.parametrize("dit", [dataclasses.replace(toy.DIT, flow_after=0), toy.DIT.distilled()])
def test_pytorch_makes_the_same_frame(dit):
    from worldmodel_peer.engine import Peer, Resumed

    spec, codec = wm.Spec(19, 22, 2, 10, ["a"]), toy.AutoencoderConfig(4, 2, (8, 8), (8, 16), 0, 1)
    model = toy.model(spec, codec, dataclasses.replace(dit, patch=2))
    program = toy.program(model)
    engine, action = wm.Engine(model, program), np.ones((2, 2, 1), np.float32)
    state = engine.reset(worlds=2)
    for _ in range(4):
        state, _ = engine.step(state, 0)
    theirs = Resumed(Peer(model, program), state, compiled=False)(action)
    assert np.abs(toy.play(engine, state, [action])[:, 0] - theirs).max() <= 1


@needs_pytorch
@pytest.mark.slow
def test_pytorch_draws_from_the_same_variables(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    model = turret.model(turret.store(tmp_path, episodes=2))
    assert Benchmark(model, toy.program(model), 1, made_up_script(model.config.spec)).beside_pytorch()["error"] < 1e-3


@needs_pytorch
def test_a_faulty_peer_is_refused_even_with_random_weights(monkeypatch):
    from worldmodel_peer.networks import Network

    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    model = toy.Model.untrained(toy.ModelConfig(toy.SPEC, toy.CODEC, dataclasses.replace(toy.DIT, time_every=1)), 0)
    bench = Benchmark(model, toy.program(model), 1, made_up_script(toy.SPEC))
    assert bench.beside_pytorch()["error"] < 1e-3
    attend = Network._attend
    monkeypatch.setattr(Network, "_attend", lambda *given: 0.5 * attend(*given))
    with pytest.raises(RuntimeError, match="isn't running the same model"):
        bench.beside_pytorch()
