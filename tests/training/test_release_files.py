"""Files of release 0.1, written here from its description of them. Its models are the bundled ones."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import toy
from array_record.python.array_record_module import ArrayRecordWriter
from brief import RECIPE, with_dynamics

import worldmodel as wm
from worldmodel.data import sequences
from worldmodel.data.identity import digest_of_values
from worldmodel.data.store import Episodes, append_episodes, writing_alone
from worldmodel.engine.placing import place
from worldmodel.training import loop
from worldmodel.training.run import train

pytestmark = pytest.mark.usefixtures("without_pictures")
EPISODES = [toy.episode(seed, 70) for seed in range(6)]
BUTTON = {"kind": "button", "low": 0.0, "high": 1.0, "rest": 0.0}
SPEC = {"height": 12, "width": 20, "players": 1, "fps": 30.0}
SPEC["controls"] = [{"name": "red", **BUTTON}, {"name": "blue", **BUTTON}]
# As that release wrote it, for those episodes and RECIPE.
RUN = {"spec": SPEC} | json.loads("""
{"format_version": 1, "codec": {"kind": "autoencoder", "channels": 4, "patch": 4, "encoder_widths": [16],
"decoder_widths": [16], "encoder_blocks": 0, "decoder_blocks": 0, "crop": 16}, "dynamics": {"kind": "dit", "layers": 1,
"width": 24, "heads": 3, "kv_heads": 1, "mlp_ratio": 4, "condition_width": 16, "patch": 1, "window": 2, "time_every":
3, "flow_after": 0, "sampling_steps": 2, "clip_frames": 4, "own_output_share": 0.0, "context_noise": 1.2, "worn_share":
0.5, "pure_noise_share": 0.75, "max_signal": 0.6, "edge_weight": 0.3, "shortcut": false}, "predictor": {"kind":
"predictor", "layers": 3, "width": 96, "heads": 2, "patch": 4}, "guesser": {"kind": "guesser", "width": 64, "history":
32, "choices": 48}, "scorekeeper": {"kind": "scorekeeper", "width": 96}, "agent": {"kind": "agent", "width": 96,
"choices": 16}, "seed": 0, "store": {"source": {}, "frames": 420, "digest": "d6fdfaefb5aed892"}, "teacher": null,
"init": null}
""")
# Digests of the names and shapes of its checkpoints' arrays.
CHECKPOINT = {"codec": "3e645f30c108596b81b93f8e3e278123", "dynamics": "a9543f0f816a5884ea16537ea7046a9b"}


def write_store(folder, episodes=EPISODES, source=None):
    folder.mkdir()
    (folder / "store.json").write_text(json.dumps({"format_version": 1, "spec": SPEC, "source": source or {}}))
    for part in range(3):
        writer = ArrayRecordWriter(str(folder / f"part-{part:06d}.array_record"), "group_size:1,zstd:1")
        for episode in episodes[2 * part : 2 * part + 2]:
            arrays = {"frames": episode.frames, "actions": episode.actions, **episode.extras}
            for start in range(0, 70, 16):
                rows = {name: np.ascontiguousarray(array[start : start + 16]) for name, array in arrays.items()}
                writer.write(safetensors.numpy.save(rows))
        writer.close()
        (folder / f"part-{part:06d}.json").write_text(json.dumps([{"length": 70, "record_steps": 16, "notes": {}}] * 2))
    return folder


def as_released(run):
    """Takes out all that the format has gained since."""
    (run / "run.json").write_text(json.dumps(RUN))
    for file in run.glob("*/stage.json"):
        file.unlink()
    for index in run.glob("latents/part-*.json"):
        entries = json.loads(index.read_text())
        index.write_text(json.dumps([{k: each[k] for k in ("length", "record_steps", "notes")} for each in entries]))
    return run


def model_of(run):
    return json.loads((run / "model/model.json").read_text())["sha256"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A store, a run that was stopped in each stage, and the finished one."""
    folder, save = tmp_path_factory.mktemp("released"), loop._Loop._save
    store = Episodes(write_store(folder / "store"))

    def save_and_copy(self):
        scores = save(self)
        self._checkpoints.wait()
        if self._step == 2:
            as_released(shutil.copytree(folder / "finished", folder / self._job.name, ignore=lambda *_: ["model"]))
        return scores

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop._Loop, "_save", save_and_copy)
        patch.setattr(type(RECIPE.distillation), "save_stride", 2)
        # That release held no episodes out.
        train(dataclasses.replace(RECIPE, held_out=0.0), store, folder / "finished", place(None))
    as_released(folder / "finished")
    return folder


def test_a_store_opens_whole_and_can_be_added_to(tmp_path):
    store = Episodes(write_store(tmp_path / "store"))
    assert store.spec == toy.SPEC and not store.incompleteness and store.fingerprint == RUN["store"]
    with writing_alone(store) as store:
        append_episodes(store, EPISODES[:1])
    np.testing.assert_equal(list(map(vars, Episodes(store.path))), list(map(vars, EPISODES + EPISODES[:1])))


def test_what_is_missing_from_a_store_is_told_as_far_as_it_shows(tmp_path):
    store = write_store(tmp_path / "store", source={"recordings": "play"})
    assert Episodes(store).incompleteness
    (store / "import.json").write_text(json.dumps({"format_version": 1, "episodes": 6}))
    assert not Episodes(store).incompleteness
    for file in store.glob("part-000002.*"):
        file.unlink()
    assert Episodes(store).incompleteness
    part = store / "part-000001.array_record"
    part.write_bytes(part.read_bytes()[: 2**16])
    with pytest.raises(wm.UserError, match=r"part-000001\.array_record is damaged"):
        Episodes(store)


def test_checkpoints_hold_the_arrays_that_they_did(released):
    for stage, shapes in CHECKPOINT.items():
        tree = json.loads((released / "finished" / stage / "4/default/_METADATA").read_text())["tree_metadata"]
        assert (
            digest_of_values(sorted((name, each["value_metadata"].get("write_shape")) for name, each in tree.items()))
            == shapes
        )


@pytest.mark.parametrize("stage", ["codec", "dynamics", "distillation", "finished"])
def test_a_run_resumes_where_it_stopped_to_the_same_model(released, tmp_path, capsys, stage):
    run = shutil.copytree(released / stage, tmp_path / "run")
    train(RECIPE, Episodes(released / "store"), run, place(None))
    said = capsys.readouterr().err
    assert "Compiling" not in said if stage == "finished" else f"Resuming {stage} from step 2" in said
    assert model_of(run) == model_of(released / "finished")


def test_its_store_is_read_through_once_and_then_known(released, tmp_path, monkeypatch, lamp_store):
    run, store = shutil.copytree(released / "finished", tmp_path / "run"), write_store(tmp_path / "store")
    train(RECIPE, Episodes(store), run, place(None))
    with monkeypatch.context() as patch:
        patch.delattr(sequences.SequenceReader, "checksums_of")
        train(RECIPE, Episodes(store), run, place(None))
    # The same episodes, as they are written now.
    train(RECIPE, lamp_store, run, place(None))
    shutil.rmtree(store)
    rewarded = [wm.Episode(e.frames, e.actions, e.extras | {"rewards": -e.extras["rewards"]}) for e in EPISODES]
    with pytest.raises(wm.UserError, match="another store"):
        train(RECIPE, Episodes(write_store(store, rewarded)), run, place(None))


def test_a_run_knows_other_actions_by_its_latents(released, tmp_path):
    run = shutil.copytree(released / "finished", tmp_path / "run")
    late = [wm.Episode(e.frames, np.concatenate([e.actions[:64], 1 - e.actions[64:]]), e.extras) for e in EPISODES]
    with pytest.raises(wm.UserError, match="other frames, actions or extras"):
        train(RECIPE, Episodes(write_store(tmp_path / "store", late)), run, place(None))


def test_a_later_stage_is_not_taken_up_on_a_new_world_model(released, tmp_path):
    run = shutil.copytree(released / "finished", tmp_path / "run")
    shutil.rmtree(run / "dynamics")
    train(with_dynamics(learning_rate=3e-2), Episodes(released / "store"), run, place(None))
    assert model_of(run) != model_of(released / "finished")
