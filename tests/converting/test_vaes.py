import dataclasses
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
import toy

import worldmodel as wm
from worldmodel.codecs.sd_vae import SDVAEConfig
from worldmodel.codecs.taesd import TAESDConfig
from worldmodel.converting.vae import open_codec
from worldmodel.core.parameters import named_weights
from worldmodel.engine.model import Model
from worldmodel.engine.placing import place
from worldmodel.presets.load_codec import LoadedCodec

WEIGHTS = "diffusion_pytorch_model.safetensors"
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 20, 12, 3), np.uint8)


def theirs(kind, folder, **changes):
    diffusers, torch = map(pytest.importorskip, ("diffusers", "torch"))
    torch.manual_seed(0)
    if kind == "sd":
        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
        model = diffusers.AutoencoderKL(block_out_channels=(8, 16, 16), norm_num_groups=4, **blocks, **changes)
    else:
        widths = dict.fromkeys(("encoder_block_out_channels", "decoder_block_out_channels"), (8, 8, 8))
        model = diffusers.AutoencoderTiny(num_encoder_blocks=(1, 2, 1), num_decoder_blocks=(2, 1, 1), **widths)
    for name, weight in model.requires_grad_(False).named_parameters():
        weight += 0.1 * torch.randn_like(weight) * ("norm" in name or kind == "taesd")
    model.save_pretrained(folder)
    return model


def round_trip(model, frames):
    import torch

    encoded = model.encode(torch.tensor(frames).permute(0, 3, 1, 2) / 127.5 - 1)
    latents = encoded.latent_dist.mode() if hasattr(encoded, "latent_dist") else encoded.latents
    drawn = (model.decode(latents).sample / 2 + 0.5).clamp(0, 1)
    return (each.permute(0, 2, 3, 1).numpy() for each in (latents, drawn))


def rewrite(folder, change):
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(folder / WEIGHTS)), folder / WEIGHTS)


PLAIN = {"use_quant_conv": False, "use_post_quant_conv": False, "mid_block_add_attention": False, "latent_channels": 6}


@pytest.mark.parametrize(("kind", "changes"), [("sd", {}), ("sd", PLAIN), ("taesd", {})])
def test_a_codec_gives_diffusers_latents_and_pictures(kind, changes, tmp_path):
    latents, drawn = round_trip(theirs(kind, tmp_path, **changes), FRAMES)
    codec = wm.load_codec(tmp_path)
    np.testing.assert_allclose(codec.encode(FRAMES), latents, atol=1e-4)
    np.testing.assert_allclose(codec.decode(latents), drawn, atol=0.1 / 255)
    assert drawn.std() > 5 / 255


def test_old_names_give_the_same_weights(tmp_path):
    theirs("sd", tmp_path)
    new = open_codec(tmp_path)

    def old(name):
        for ours, older in (("to_q", "query"), ("to_k", "key"), ("to_v", "value"), ("to_out.0", "proj_attn")):
            name = name.replace(ours, older)
        return name

    rewrite(tmp_path, lambda tensors: {old(name): each for name, each in tensors.items()})
    assert open_codec(tmp_path).digest() == new.digest() and open_codec(tmp_path).origin != new.origin


def test_taesds_own_pair_of_files_gives_the_same_weights(tmp_path):
    diffusers, torch = map(pytest.importorskip, ("diffusers", "torch"))
    model = diffusers.AutoencoderTiny(latent_channels=16)
    model.save_pretrained(tmp_path)
    torch.save(model.encoder.layers.state_dict(), tmp_path / "tae_encoder.pth")
    clamped = torch.nn.Sequential(torch.nn.Tanh(), *model.decoder.layers)
    torch.save(clamped.state_dict(), tmp_path / "tae_decoder.pth")
    assert open_codec(tmp_path / "tae_decoder.pth").digest() == open_codec(tmp_path).digest()
    (tmp_path / "tae_encoder.pth").unlink()
    with pytest.raises(wm.UserError, match=r"has no tae_encoder\.pth"):
        open_codec(tmp_path / "tae_decoder.pth")


NAME = "decoder.up_blocks.1.resnets.0.conv1.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {name: each for name, each in given.items() if name != NAME}, f"{NAME} is missing"),
        (lambda given: given | {"decoder.extra": given[NAME]}, "decoder.extra is spare"),
        (lambda given: given | {NAME: given[NAME][:3].copy()}, rf"{NAME} is \[3, 16, 3, 3\], not \[16, 16, 3, 3\]"),
        (lambda given: given | {NAME: given[NAME] * np.nan}, f"{NAME} is not finite"),
        (lambda given: given | {NAME: given[NAME].astype(np.int8)}, f"{NAME} of .* is I8"),
    ],
)
def test_a_wrong_tensor_is_named(change, message, tmp_path):
    theirs("sd", tmp_path)
    rewrite(tmp_path, change)
    with pytest.raises(wm.UserError, match=message):
        wm.load_codec(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"_class_name": "VQModel"}, "is a VQModel"),
        ({"act_fn": "relu"}, "act_fn = 'relu'"),
        ({"layers_per_block": 10**6}, "up to 8 levels"),
        ({"block_out_channels": "wide"}, "must be a list"),
    ],
)
def test_settings_that_we_dont_run_are_refused(settings, message, tmp_path):
    theirs("sd", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | settings))
    with pytest.raises(wm.UserError, match=message):
        wm.load_codec(tmp_path)


def test_half_a_file_is_refused(tmp_path):
    theirs("taesd", tmp_path)
    (tmp_path / WEIGHTS).write_bytes((tmp_path / WEIGHTS).read_bytes()[:-100])
    with pytest.raises(wm.UserError, match="half downloaded"):
        wm.load_codec(tmp_path)


@pytest.mark.parametrize(
    "config", [SDVAEConfig(widths=(8, 8, 16), blocks=1, groups=4), TAESDConfig(4, 8, 8, (1, 1, 1), (1, 1, 1), True)]
)
@pytest.mark.parametrize(("layout", "height"), [("space=3", 20), ("data=2,space=4", 9)])
def test_strips_give_one_devices_picture(config, layout, height):
    """The last strip is part padding, or all."""
    model, frames = toy.model(codec=config), FRAMES[:1, :height]
    whole, split = (LoadedCodec(model, place(each).for_space, "float32", "none") for each in (None, layout))
    latents = whole.encode(frames)
    np.testing.assert_allclose(split.encode(frames), latents, atol=1e-4)
    np.testing.assert_allclose(split.decode(latents), whole.decode(latents), atol=0.1 / 255)


@pytest.mark.parametrize("name", ["doom", "race", "platformer"])
def test_a_models_codec_is_its_engines(name):
    engine, codec = wm.load(name, kernels="none"), wm.load_codec(name, kernels="none")
    latent, views = engine.encode(engine.starts[:1]), engine.starts[0]
    np.testing.assert_allclose(codec.encode(views), latent[0], atol=1e-4)
    np.testing.assert_allclose(codec.decode(latent[0, :1]), engine.decode(latent)[0, :1], atol=1e-4)
    for wrong in (views[0], views[:, 1:], views / 255, views[:0]):
        with pytest.raises(wm.UserError, match="frames must be uint8"):
            codec.encode(wrong)
    with pytest.raises(wm.UserError, match="latents must be"):
        codec.decode(latent)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 20])
def test_a_run_builds_on_a_published_codec_and_tunes_only_its_decoder(steps, lamp_store, tmp_path, without_pictures):
    from worldmodel.training.preset_file import starting_from

    theirs("taesd", source := tmp_path / "published")
    preset = starting_from(toy.RECIPE, None, str(source))
    preset = dataclasses.replace(preset, codec_training=dataclasses.replace(preset.codec_training, steps=steps))
    model = Model.open(wm.train(preset, data=lamp_store, out=tmp_path / "run", steps=20))
    before, after = named_weights(open_codec(source).codec), named_weights(model.codec)
    changed = {name.partition(".")[0] for name in before if np.any(np.float16(before[name]) != after[name])}
    assert changed == {"latent_mean", "latent_scale", *["decoder"] * bool(steps)}
    assert model.built_on == [open_codec(source).origin] and model.built_on[0]["source"] == "published"
    engine = toy.engine(model)
    assert np.std(engine.encode(lamp_store[0].frames)) == pytest.approx(1, abs=0.2)
    assert jax.device_get(engine.step(engine.reset(), 0)[1]).shape == (1, *toy.SPEC.frame_shape)


@pytest.mark.slow
def test_the_real_vae_is_diffusers():
    diffusers, torch = map(pytest.importorskip, ("diffusers", "torch"))
    try:
        codec = wm.load_codec("hf://stabilityai/sd-vae-ft-mse", kernels="none")
    except wm.UserError as error:
        if "huggingface_hub" not in type(error.__cause__).__module__:
            raise
        pytest.skip(str(error))
    frames = Model.open("doom").starts[:1, 0, :48, :64]
    with torch.no_grad():
        _, drawn = round_trip(diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"), frames)
    np.testing.assert_allclose(codec.decode(codec.encode(frames)), drawn, atol=0.1 / 255)
    assert len(codec.origin["revision"]) == 40


def test_a_preset_with_a_published_codec_needs_its_weights(tmp_path):
    with pytest.raises(wm.UserError, match="encoder is never trained"):
        wm.train("race-720-sdvae", out=tmp_path / "run")
