import dataclasses
import os
import shutil
import signal

import jax
import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.data.clips import Clips
from worldmodel.engine.engine import place
from worldmodel.engine.model import Model
from worldmodel.engine.replay import replay
from worldmodel.training.run import train
from worldmodel.training.update import Schedule, begin, make_update


def test_actions_stay_aligned_from_the_store_to_the_engine(lamp_run):
    unseen = toy.episode(99, 40)
    frames = replay(wm.load(lamp_run), unseen.frames[None, :3], unseen.actions[None])
    np.testing.assert_array_equal(toy.lamps(frames[0, 1:]), unseen.actions[2:] == 1)


def test_a_run_holds_curves_and_samples(lamp_run):
    events = b"".join(file.read_bytes() for file in (lamp_run / "curves").iterdir())
    assert all(tag in events for tag in (b"codec/loss", b"dynamics/loss", b"dynamics/samples"))
    assert {"codec-0000150.png", "dynamics-0000300.png"} <= set(os.listdir(lamp_run / "samples"))


def test_interrupted_in_each_stage_it_ends_bit_for_bit_the_same(lamp_store, lamp_run, tmp_path, monkeypatch):
    stops, batches = {"frames": 37, "latents": 123}, Clips.batches

    def interrupted(self, size, seed, first_step, last_step):
        for step, batch in enumerate(batches(self, size, seed, first_step, last_step), first_step + 1):
            if any(stops.get(field) == step for field in batch):
                signal.raise_signal(signal.SIGINT)
            yield batch

    monkeypatch.setattr(Clips, "batches", interrupted)
    for checkpoint in ("codec/37", "dynamics/123"):
        with pytest.raises(KeyboardInterrupt):
            train(toy.RECIPE, lamp_store, tmp_path, place(None))
        assert (tmp_path / checkpoint).is_dir()
    train(toy.RECIPE, lamp_store, tmp_path, place(None))
    assert (tmp_path / "model/model.json").read_text() == (lamp_run / "model/model.json").read_text()


def test_another_layout_trains_a_run_further_and_leaves_its_codec(lamp_store, lamp_run, tmp_path, capsys):
    run = shutil.copytree(lamp_run, tmp_path / "run")
    shutil.rmtree(run / "latents")
    longer = dataclasses.replace(toy.RECIPE.dynamics_training, steps=305)
    train(
        dataclasses.replace(toy.RECIPE, codec_training=longer, dynamics_training=longer),
        lamp_store,
        run,
        place("data=2,seq=2"),
    )
    before, after = (Model.open(folder).networks for folder in (lamp_run, run))
    assert (run / "dynamics/305").is_dir()
    assert "codec was finished at 150 steps" in capsys.readouterr().err
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b), before.codec, after.codec)
    moved = [np.abs(a - b).max() for a, b in zip(*map(jax.tree.leaves, (before.dynamics, after.dynamics)), strict=True)]
    assert 0 < max(moved) < 0.05


@pytest.mark.parametrize("own_output_share", [0.0, 0.5])
def test_every_layout_takes_the_same_step(own_output_share):
    dit = toy.model(dynamics=dataclasses.replace(toy.DIT, own_output_share=own_output_share)).networks.dynamics
    rng, schedule = np.random.default_rng(0), Schedule(10, 4)
    # The samples are alike, so only their noise can tell them apart: shards that shared it would be caught.
    batch = rng.standard_normal((1, 4, 1, 3, 5, 4), np.float32).repeat(4, 0), np.ones((4, 3, 1, 2), np.float32)
    results = []
    for layout in (None, "data=2,seq=2,space=4"):
        update = make_update(dit, lambda dit, _, batch, *rest: dit.loss(*batch, *rest), schedule, place(layout), 0)
        progress, metrics = update(begin(dit, schedule), batch)
        results.append((metrics, [weight for weight in progress.weights if weight.ndim == 2]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), *results)


def test_a_run_refuses_what_it_was_not_begun_with(lamp_store, lamp_run, tmp_path):
    wider = dataclasses.replace(toy.RECIPE, dynamics=dataclasses.replace(toy.DIT, width=48))
    with pytest.raises(wm.UserError, match=r"dynamics\.width = 24, not 48"):
        train(wider, lamp_store, lamp_run, place(None))
    shifted = [wm.Episode(episode.frames, np.roll(episode.actions, 1, axis=0)) for episode in lamp_store]
    swapped = wm.Spec(12, 20, 1, 30, ("blue", "red"))
    for name, spec, episodes in (("store", toy.SPEC, shifted), ("spec", swapped, lamp_store)):
        wm.write_episodes(tmp_path / name, spec, episodes)
        with pytest.raises(wm.UserError, match=f"another {name}"):
            train(toy.RECIPE, wm.open_episodes(tmp_path / name), lamp_run, place(None))
    with pytest.raises(wm.UserError, match="nothing is overwritten"):
        train(toy.RECIPE, lamp_store, tmp_path, place(None))


@pytest.mark.parametrize("name", ["codec.safetensors", "codec.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda file: file.write_bytes(b"{}")])
def test_no_other_codec_takes_the_place_of_a_lost_one(lamp_store, lamp_run, tmp_path, name, damage):
    run = shutil.copytree(lamp_run, tmp_path / "run")
    damage(run / name)
    with pytest.raises(wm.UserError, match=f"{name} is (missing|damaged).*Restore it"):
        train(toy.RECIPE, lamp_store, run, place(None))


def test_a_damaged_checkpoint_is_named_and_the_advice_works(lamp_store, lamp_run, tmp_path):
    run = shutil.copytree(lamp_run, tmp_path / "run")
    for file in (run / "dynamics/300").rglob("d/*"):
        file.write_bytes(b"")
    with pytest.raises(wm.UserError, match=r"dynamics/300 is damaged\. Move that folder away"):
        train(toy.RECIPE, lamp_store, run, place(None))
    shutil.move(run / "dynamics/300", tmp_path / "away")
    train(toy.RECIPE, lamp_store, run, place(None))
    assert (run / "model/model.json").read_text() == (lamp_run / "model/model.json").read_text()


def test_the_tiny_preset_records_survives_ctrl_c_and_resumes(tmp_path):
    command = ("train", "tiny", "--steps", 60, "--frames", 300, "--dynamics.layers", 1, "--dynamics.flow-after", 0)
    process = toy.start_command(*command, cwd=tmp_path)
    toy.wait_until(lambda: (tmp_path / "runs/tiny/codec/50").exists() or process.poll() is not None)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130, errors
    assert "Traceback" not in errors

    process = toy.start_command(*command, cwd=tmp_path)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    assert "recording" not in errors
    assert "worldmodel serve runs/tiny" in output
    assert (tmp_path / "runs/tiny/dynamics/60").is_dir()
    assert Model.open(tmp_path / "runs/tiny").blueprint.dynamics.layers == 1

    with pytest.raises(SystemExit, match="begun with --frames 300"):
        main(["train", "tiny", "--out", str(tmp_path / "runs/tiny")])
    assert sum(wm.open_episodes(tmp_path / "runs/tiny/episodes").reader.lengths) == 300
