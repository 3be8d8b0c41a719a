"""Training from Python and from a file."""

import dataclasses
import pathlib
import tomllib

import jax
import jax.numpy as jnp
import linear
import numpy as np
import optax
import pytest
import toy
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.core import registry
from worldmodel.core.parameters import named_weights
from worldmodel.data.clips import Clips
from worldmodel.engine.model import Model
from worldmodel.training.held_out import held_out_episodes
from worldmodel.training.preset_file import starting_from, write_preset


def weights(run):
    return named_weights(Model.open(run).dynamics)


@pytest.fixture(scope="module")
def trained(lamp_store, tmp_path_factory):
    lines = []
    out = tmp_path_factory.mktemp("linear") / "run"
    return wm.train(linear.PRESET, data=lamp_store, out=out, callback=lambda *line: lines.append(line)), lines


@pytest.mark.slow
def test_a_new_family_codec_and_head_learn_the_game(trained):
    run, _ = trained
    engine = wm.load(run)
    actions = [toy.SPEC.action(red=1), toy.SPEC.action(blue=1), toy.SPEC.action()]
    np.testing.assert_array_equal(toy.lamps(toy.play(engine, engine.reset(), actions))[0, :, 0], actions)
    assert isinstance(run, pathlib.Path)
    assert float(Model.open(run).parts["mean"].value[...]) == pytest.approx(0.5, abs=0.1)
    with pytest.raises(wm.UserError, match="no skip method"):
        wm.load(run, extrapolate=1)


def test_the_callback_gets_each_line_once_with_a_checkpoints_scores(trained):
    lines = {(stage, step): metrics for stage, step, metrics in trained[1]}
    assert len(lines) == len(trained[1]) and all(np.isfinite(metrics["loss"]) for metrics in lines.values())
    assert [step for stage, step in lines if stage == "dynamics"] == [10, 20, 30, 32, 40, 50, 60]
    assert "validation_loss" not in lines["dynamics", 30]
    assert lines["dynamics", 60]["validation_loss"] < min(0.05, lines["dynamics", 32]["validation_loss"])
    assert lines["dynamics", 60]["rollout_psnr_gain"] > 5


def test_its_recipe_repeats_a_run(trained, tmp_path):
    run, _ = trained
    assert wm.preset(run / "recipe.toml") == linear.PRESET
    main(["train", str(run / "recipe.toml"), "--out", str(tmp_path / "again")])
    assert Model.open(tmp_path / "again").digest() == Model.open(run).digest()


def test_a_recipe_keeps_the_settings_that_made_the_weights(trained, capsys):
    run, _ = trained
    main(["train", str(run / "recipe.toml"), "--dynamics-training.learning-rate", "0.5"])
    assert "--dynamics-training had no steps left" in capsys.readouterr().err
    assert wm.preset(run / "recipe.toml") == linear.PRESET


def test_held_out_episodes_are_scored_and_never_trained_on(lamp_store, tmp_path, trained):
    (held,) = held_out_episodes(lamp_store.reader.lengths, 0.05)
    episodes, lines = list(lamp_store), {}
    episodes[held] = wm.Episode(episodes[held].frames, 1 - episodes[held].actions)
    wm.write_episodes(tmp_path / "store", toy.SPEC, episodes)
    run = wm.train(
        linear.PRESET,
        data=tmp_path / "store",
        out=tmp_path / "run",
        callback=lambda *line: lines.update({line[:2]: line[2]}),
    )
    np.testing.assert_equal(weights(run), weights(trained[0]))
    assert lines["dynamics", 60]["validation_loss"] > 10 * lines["dynamics", 60]["loss"]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=80), st.sampled_from([0, 0.05, 0.2, 0.5]))
def test_every_clip_is_for_training_or_for_validation(lengths, share):
    class Numbered:
        def read(self, index, start, stop):
            return {"at": np.array([index, start])}

    reader, held = Numbered(), held_out_episodes(lengths, share)
    reader.lengths = lengths
    assert len(set(held)) == len(held) and sum(lengths[each] for each in held) <= max(0.25, 1.5 * share) * sum(lengths)
    training, validation = (
        [tuple(clips[n]["at"]) for n in range(len(clips))] for clips in Clips(reader, "at", 1).split(held)
    )
    assert training and len({*training, *validation}) == len(training + validation) == sum(lengths)
    assert {episode for episode, _ in validation} == set(held)


OPTIMISERS = {
    "adamw": optax.chain(optax.clip_by_global_norm(0.01), optax.adamw(0.05, weight_decay=0.5, mu_dtype=jnp.bfloat16)),
    "adafactor": optax.adafactor(0.05, min_dim_size_to_factor=2),
    "plateau": optax.chain(optax.add_noise(0.01, 0.5, 0), optax.lamb(0.05), optax.contrib.reduce_on_plateau()),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "adamw")) for name in OPTIMISERS]
)
@pytest.mark.slow
def test_any_optimiser_takes_the_same_steps_under_any_layout_and_resumes(lamp_store, tmp_path, name):
    def train(out, layout, steps):
        return wm.train(
            linear.PRESET, data=lamp_store, out=tmp_path / out, layout=layout, steps=steps, optimizer=OPTIMISERS[name]
        )

    whole = weights(train("whole", None, 6))
    train("split", "fsdp=4,seq=2", 3)
    for each, weight in weights(train("split", "fsdp=2", 6)).items():
        np.testing.assert_allclose(weight, whole[each], atol=2e-3, err_msg=each)
    assert whole["offset"].tolist() == [1.0, 1.0, 1.0] and whole["gain"] != 1


def test_a_users_optimiser_alone_decides_the_step(lamp_store, tmp_path):
    given = dict(data=lamp_store, out=tmp_path / "run", steps=3)
    only_gain = optax.partition(
        {True: optax.sgd(1.0), False: optax.set_to_zero()}, lambda tree: {name: name == "gain" for name in tree}
    )
    after = weights(run := wm.train(linear.PRESET, **given, optimizer=only_gain))
    before = named_weights(Model.open(run).config.build(0)["dynamics"])
    assert [name for name in before if not np.allclose(before[name], after[name], atol=1e-3)] == ["gain"]
    with pytest.raises(wm.UserError, match="another optimizer"):
        wm.train(linear.PRESET, **given)
    with pytest.raises(wm.UserError, match="optimiser of its own"):
        wm.train(run / "recipe.toml", out=tmp_path / "again")


def test_training_ignores_the_callers_mesh_and_bits(lamp_store, tmp_path, trained):
    with jax.enable_x64(True), jax.set_mesh(jax.make_mesh((2,), ("model",))):
        run = wm.train(linear.PRESET, data=lamp_store, out=tmp_path / "run")
    np.testing.assert_equal(weights(run), weights(trained[0]))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"preset": "tinny"}, "no preset called 'tinny'"),
        ({"preset": 3}, "no preset called 3"),
        ({"optimizer": optax.adam}, "Optax transformation"),
        ({"callback": 3}, "callback must be"),
        ({"steps": 0}, "steps must be"),
        ({"out": None}, "out must be a path"),
        ({"layout": "seq=1+space=1"}, "for playing"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, changes, cause):
    with pytest.raises(wm.UserError, match=cause):
        wm.train(**{"preset": "tiny", "out": tmp_path / "run"} | changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", registry.names("preset"))
def test_every_preset_comes_back_from_its_file(name, tmp_path):
    write_preset(epath.Path(file := tmp_path / "recipe.toml"), wm.preset(name), False)
    assert wm.preset(file) == wm.preset(name) and "codec" in tomllib.loads(file.read_text())


@pytest.mark.parametrize(
    "text",
    [
        'base = "tiny"\ndata = "store"\n[dynamics]\nwidth = 32\n[dynamics_training]\nsteps = 1000\nlearning_rate = 1.0',
        '\ufeffBase = "tiny"\r\n\r\ndata = "./store"\r\ndynamics.width = 32\r\n'
        "dynamics-training = {steps = 1e3, learning-rate = 1}",
    ],
)
def test_a_file_changes_a_preset(tmp_path, text):
    (tmp_path / "mine.TOML").write_bytes(text.encode())
    tiny, mine = wm.preset("tiny"), wm.preset(str(tmp_path / "mine.TOML"))
    schedule = dataclasses.replace(tiny.dynamics_training, steps=1000, learning_rate=1)
    assert mine == dataclasses.replace(
        tiny, dynamics=dataclasses.replace(tiny.dynamics, width=32), dynamics_training=schedule
    )
    assert mine.data == str(tmp_path / "store")


def test_fine_tuning_lowers_the_rates_once(tmp_path):
    (tmp_path / "a.toml").write_text('base = "tiny"\ninit = "doom"')
    tuned = wm.preset(tmp_path / "a.toml")
    assert tuned.dynamics_training.learning_rate == pytest.approx(wm.preset("tiny").dynamics_training.learning_rate / 5)
    write_preset(epath.Path(tmp_path / "b.toml"), tuned, False)
    assert wm.preset(tmp_path / "b.toml") == tuned and tuned.dynamics.layers == 4
    assert starting_from(dataclasses.replace(wm.preset("tiny"), init="doom"), None, None) == tuned
    assert starting_from(tuned, "doom-wham", None).dynamics_training == tuned.dynamics_training
    on_codec = starting_from(wm.preset("tiny"), None, "doom")
    assert on_codec.dynamics_training != starting_from(on_codec, "doom", None).dynamics_training
    assert on_codec.codec_training == starting_from(on_codec, "doom", None).codec_training == tuned.codec_training


@dataclasses.dataclass(frozen=True)
class Extended(wm.Preset):
    rounds: int = 1


def test_a_subclass_comes_back_from_its_file_if_one_is_registered(tmp_path, capsys):
    file, mine = epath.Path(tmp_path / "a.toml"), Extended(**vars(wm.preset("tiny")), rounds=3)
    write_preset(file, dataclasses.make_dataclass("Unknown", [], bases=(Extended,), frozen=True)(**vars(mine)), False)
    assert "can't repeat this run" in capsys.readouterr().err
    wm.register("test-extended")(mine)
    write_preset(file, changed := dataclasses.replace(mine, game=None), False)
    assert wm.preset(file) == changed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must begin from a preset"),
        ("base = tiny", "not TOML.*line 1"),
        ('base = "tiny"\ndynamics.widht = 3', r"no setting dynamics\.widht\. Did you mean width"),
        ('base = "tiny"\ndynamics.width = "wide"', "width must be a whole number, not 'wide'"),
        ('base = "tiny"\ndynamics.width = true', "must be a whole number"),
        ('base = "tiny"\ndynamics = 3', "dynamics must be a table"),
        ('base = "tiny"\ncodec.encoder_widths = 3', "must be a list"),
        ('base = "tiny"\ndynamics_training.precision = "half"', "'float32' or 'bfloat16'"),
        ('base = "tiny"\ndynamics_training.learning_rate = nan', "finite"),
        ('base = "tiny"\ndynamics.kind = "os.system"', "family 'os.system' is not installed"),
        ('base = "tiny"\nheld-out = 0.1\nheld_out = 0.2', "twice"),
        ('codec.kind = "autoencoder"\ndynamics.kind = "dit"', "codec_training is missing"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(wm.UserError, match=rf"mine\.toml.*{cause}"):
        wm.preset(tmp_path / "mine.toml")
