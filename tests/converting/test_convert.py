"""The .npz files are what DIAMOND's and Multiverse's own code drew, by benchmarks/published_worlds.py --small."""

import dataclasses
import json
import pathlib

import numpy as np
import pytest
import safetensors.numpy
import seeded
import toy

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.codecs.identity import PixelsConfig
from worldmodel.converting.diamond import from_checkpoint
from worldmodel.core.parameters import named_weights
from worldmodel.engine.model import Model
from worldmodel.models.diamond.config import Diffusion, Input
from worldmodel.models.diamond.family import DiamondConfig


def release(name, folder, change=lambda tensors: tensors):
    """Its checkpoint, and their frames."""
    kind, theirs = name.partition("-")[0], np.load(pathlib.Path(__file__).with_name(f"{name}.npz"))
    tensors = seeded.seeded_tensors(json.loads(theirs["shapes"].tobytes()))
    safetensors.numpy.save_file(change(tensors), file := folder / "Pong.safetensors")
    if kind != "atari":
        seeded.write_spawn(folder / "spawn", *seeded.SMALL_GAMES[kind])
    return str(file), theirs["frames"]


def actions(engine, kind):
    return [[engine.spec.action(**each) for each in held] for held in seeded.presses(kind)]


@pytest.mark.parametrize(
    ("name", "layout"), [("csgo-fast", None), ("csgo-quality", None), ("multiverse-fast", "seq=3,space=3")]
)
def test_eight_frames_are_their_own_codes(name, layout, tmp_path):
    (file, theirs), (kind, sampler) = release(name, tmp_path), name.split("-")
    main(["convert", file, str(tmp_path / "model"), "--sampler", sampler])
    engine = wm.load(tmp_path / "model", layout, kernels="none")
    assert np.abs(toy.play(engine, engine.reset(), actions(engine, kind))[0] - theirs).max() <= 1
    assert np.abs(np.diff(theirs.astype(int), axis=0)).mean() > 5


def test_each_atari_frame_is_their_own_codes(tmp_path):
    """From their frames before it. In so small a network, one value that is rounded the other way soon spreads."""
    file, theirs = release("atari", tmp_path)
    engine = toy.engine(from_checkpoint(file), kernels="none")
    assert engine.spec.controls == ("left", "right", "fire")
    state = engine.reset()
    for action, wanted in zip(actions(engine, "atari"), theirs, strict=True):
        state, frames = engine.step(state, action)
        assert np.abs(np.asarray(frames[0], int) - wanted).max() <= 1
        own = state.rows.dynamics
        state = state.replace(dynamics=own._replace(history=own.history.at[:, -1].set(wanted / 127.5 - 1)))


NAME = "denoiser.inner_model.unet.d_blocks.0.resblocks.0.conv1.weight"
SPARE = "upsampler.inner_model.unet.d_blocks.2.resblocks.0.conv1.bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {name: each for name, each in given.items() if name != NAME}, f"network: {NAME} is missing.$"),
        (lambda given: given | {SPARE: given[NAME]}, f"network: {SPARE} is spare.$"),
        (lambda given: given | {NAME: given[NAME][:8].copy()}, rf"network: {NAME} is \[8, 32, 3, 3\], not [^;]*$"),
        (lambda given: {name: each for name, each in given.items() if "upsampler" not in name}, "upsampler.*missing"),
        (lambda given: {"encoder.weight": given[NAME]}, "neither DIAMOND's nor Multiverse's"),
    ],
)
def test_the_one_wrong_tensor_is_named(change, message, tmp_path):
    with pytest.raises(wm.UserError, match=message):
        from_checkpoint(release("csgo-fast", tmp_path, change)[0])


class Payload:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return pathlib.Path.touch, (self.file,)


def test_a_pytorch_file_gives_the_same_model_and_its_code_is_never_run(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    file, _ = release("atari", tmp_path)
    tensors = {name: torch.tensor(each) for name, each in safetensors.numpy.load_file(file).items()}
    wrapped = {name.replace("denoiser.", "denoiser.module."): each for name, each in tensors.items()}
    torch.save(wrapped | {"actor_critic.lstm.bias": torch.zeros(3)}, other := tmp_path / "agent.pt")
    with pytest.raises(wm.UserError, match="--game Breakout"):
        from_checkpoint(str(other))
    with pytest.raises(wm.UserError, match=r"act_emb.0.weight is \[6, 8\], not \[4, 8\]"):
        from_checkpoint(str(other), "Breakout")
    assert from_checkpoint(str(other), "Pong").digest() == from_checkpoint(file).digest()
    torch.save(tensors | {"more": Payload(tmp_path / "ran")}, other)
    with pytest.raises(wm.UserError, match="nothing else in one is run"):
        from_checkpoint(str(other))
    assert not (tmp_path / "ran").exists()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
        with pytest.raises(wm.UserError, match="can be made to run code"):
            from_checkpoint(str(other))
    other.write_bytes(other.read_bytes()[:5000])
    with pytest.raises(wm.UserError, match="half downloaded"):
        from_checkpoint(str(other))


def test_starts_that_are_missing_misshapen_or_pickled_are_refused(tmp_path):
    file, _ = release("multiverse-fast", tmp_path)
    with pytest.raises(wm.UserError, match="no starts at"):
        from_checkpoint(file, starts=str(tmp_path / "nowhere"))
    np.save(tmp_path / "spawn/1/act.npy", np.zeros((4, 66)))
    with pytest.raises(wm.UserError, match=r"1/act.npy is float64 \[4, 66\]"):
        from_checkpoint(file)
    np.save(tmp_path / "spawn/1/act.npy", np.array([Payload(tmp_path / "ran")]), allow_pickle=True)
    with pytest.raises(wm.UserError, match="missing or damaged"):
        from_checkpoint(file)
    assert not (tmp_path / "ran").exists()


SMALL = Diffusion((8, 16), (1, 1), condition_width=16, steps=2)


def test_heuns_method_is_another_sampler_and_takes_any_size():
    def frames(order):
        config = DiamondConfig(dataclasses.replace(SMALL, order=order, sigma_min=1.0))
        engine = toy.engine(toy.model(wm.Spec(5, 7, 1, 30, ["a"]), PixelsConfig(), config), kernels="none")
        return toy.play(engine, engine.reset(), [0])

    assert 1 < np.abs(frames(1) - frames(2)).mean() < 60


def test_controls_are_found_by_name():
    config = DiamondConfig(SMALL, inputs=(Input(("blue", "absent")), Input(("red",), ((0.0,), (0.6,), (2.0,)))))
    spec = wm.Spec(8, 8, 1, 30, ["other", "red", "blue"])
    embedding = toy.model(spec, PixelsConfig(), config).dynamics.act_emb
    assert embedding.features(np.float32([[1, 1, 1]])).tolist() == [1, 0, 0, 1, 0, 2]


@pytest.mark.slow
def test_a_converted_model_is_tuned_and_exported(lamp_store, tmp_path, without_pictures):
    main(["convert", release("csgo-fast", tmp_path)[0], source := str(tmp_path / "model")])
    run, losses = tmp_path / "run", []
    preset = dataclasses.replace(wm.preset("diamond"), dynamics_training=wm.Schedule(40, 2, 2e-2))
    wm.train(
        preset, data=lamp_store, out=run, init=source, lora=2, callback=lambda *line: losses.append(line[2]["loss"])
    )
    before, after = (Model.open(each) for each in (source, run))
    assert losses[-1] < losses[0] and after.built_on == [before.origin, *before.built_on]
    assert named_weights(after.dynamics).keys() - named_weights(before.dynamics).keys() == {"act_emb.own"}
    main(["export", str(run), str(tmp_path / "exported")])
    assert (tmp_path / "exported/step.jax").exists()


@pytest.mark.slow
def test_a_converted_model_is_scored_on_a_store_that_it_is_given(tmp_path, capsys):
    main(["convert", release("csgo-fast", tmp_path)[0], model := str(tmp_path / "model")])
    with pytest.raises(SystemExit, match="--data"):
        main(["eval", model])
    spec, rng = Model.open(model).config.spec, np.random.default_rng(0)
    frames, moves = rng.integers(0, 256, (140, *spec.frame_shape), np.uint8), np.tile(spec.action(), (139, 1, 1))
    wm.write_episodes(tmp_path / "store", spec, [wm.Episode(frames, moves)])
    main(["eval", model, "--data", str(tmp_path / "store"), "--clips", "2", "--long-play", "0"])
    assert "Verdict" in capsys.readouterr().out


@pytest.mark.parametrize("opened", [wm.load, wm.load_codec, wm.open_episodes])
def test_a_pasted_web_address_is_told_how_to_be_written(opened):
    with pytest.raises(wm.UserError, match="hf://OWNER/NAME"):
        opened("https://huggingface.co/stabilityai/sd-vae-ft-mse")
