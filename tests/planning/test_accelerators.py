"""With no accelerator: every family's steps compile for eight H100s, and lower for a TPU, with every kernel on."""

import importlib.metadata
import re

import jax
import pytest

import worldmodel as wm
from parallel.hlo import ENTRY, read_program
from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from parallel.slices import Slice
from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.identity import PixelsConfig
from worldmodel.codecs.palette import PaletteConfig
from worldmodel.codecs.sd_vae import SDVAEConfig
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.codecs.upsampler import UpsamplerConfig
from worldmodel.core import registry
from worldmodel.core.schedule import Schedule
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.kernels.backend import Backend
from worldmodel.kernels.op import OPS
from worldmodel.kernels.xla_options import compiler_options
from worldmodel.models.delta.family import DeltaConfig
from worldmodel.models.diamond.config import Diffusion
from worldmodel.models.diamond.family import DiamondConfig
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.models.multiverse.family import MultiverseConfig
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig
from worldmodel.training.objective import objective_for
from worldmodel.training.update import Update

# 255 tokens, which eight chips don't divide, and enough for every kernel.
SPEC = wm.Spec(120, 136, 1, 30, ("left", "right"))
SIZES = dict(layers=1, width=256, heads=8, kv_heads=8, window=2, clip_frames=4)
TOKENS = TokeniserConfig(8, 64, 2, 1, 1)
FAMILIES = {
    "delta": ModelConfig(
        SPEC,
        PaletteConfig(),
        DeltaConfig(1, 256, 8, 8, cells=128, context_frames=2, scored_frames=2, scroll_rows=2, scroll_columns=3),
    ),
    "diamond": ModelConfig(
        wm.Spec(32, 32, 1, 30, SPEC.controls), PixelsConfig(), DiamondConfig(Diffusion((8, 16), (1, 1), steps=2))
    ),
    "dit": ModelConfig(
        SPEC,
        AutoencoderConfig(4, 4, (16, 16), (128, 32), encoder_blocks=0, decoder_blocks=1),
        DiTConfig(**SIZES, patch=1, flow_after=0, time_every=1, sampling_steps=1, own_output_share=0.0),
    ),
    "multiverse": ModelConfig(
        wm.Spec(64, 48, 2, 30, SPEC.controls),
        UpsamplerConfig(4, (16,), blocks=1),
        MultiverseConfig((16, 16), 1, condition_width=8, context=(1, 2), scored_frames=1, horizon=2),
    ),
    "wham": ModelConfig(SPEC, TOKENS, WHAMConfig(**SIZES, reach=1)),
    "whamm": ModelConfig(SPEC, TOKENS, WHAMMConfig(**SIZES, reach=1, sampling_steps=1, own_output_share=0.0)),
}
MODELS = FAMILIES | {"vae": ModelConfig(SPEC, SDVAEConfig(widths=(128, 128), blocks=1), FAMILIES["dit"].dynamics)}
# DIAMOND's U-Net has no flash attention, and a test of its own.
STEPS = [(family, step) for family in FAMILIES if family != "diamond" for step in ("play", "dynamics")]
STEPS += [("dit", "codec")]
HAS_CUDA = any("cuda" in each.name for each in importlib.metadata.entry_points(group="jax_plugins"))
pytestmark = pytest.mark.accelerators


def traced(family, step, place, kernels="all", precision="bfloat16", layout=None):
    """With the back ends that it was traced with."""
    mesh = place(Layout.parse(layout or ("seq=8,space=8" if step == "play" else "fsdp=4,seq=2,space=2")))
    backend, model_config = Backend.of(mesh, kernels, precision), MODELS[family]
    if step == "play":
        program = Program(model_config, mesh, Options(precision=precision), backend).traced(1)["step"]
    else:
        schedule = Schedule(10, 4, precision=precision, rematerialise=True)
        program = Update(objective_for(model_config, step), schedule, mesh, backend).traced()
    for case, choice in backend.choices.items():
        assert choice.kernel or kernels != "all" or not any(map(case.suits, case.op.kernels_on(mesh.platform)))
    return program, {f"{case.op.name}:{each.kernel.backend}" for case, each in backend.choices.items() if each.kernel}


def on_tpus(layout):
    return DeviceMesh.abstract(layout, "tpu")


def on_h100s(layout):
    return DeviceMesh(layout, Slice.parse("h100:8").described())


def test_every_family_is_here():
    assert set(FAMILIES) == {
        name
        for name in registry.names("family")
        if registry.distribution_of(registry.find("family", name)) == "worldmodel"
    }


@pytest.mark.slow
@pytest.mark.parametrize(("family", "step"), STEPS)
def test_a_step_lowers_for_a_tpu(family, step):
    program, kernels = traced(family, step, on_tpus)
    text = program.lower(lowering_platforms=("tpu",)).as_text()
    assert kernels and "tpu_custom_call" in text
    assert all(name in text for name in (each.split(":")[0].replace("attention", "splash_mha") for each in kernels))
    if (family, step) == ("dit", "play"):
        wanted = {name for name, op in OPS.items() if op.kernels_on("tpu")} - {"partial_attention", "upsample_moments"}
        assert {each.split(":")[0] for each in kernels} == wanted


@pytest.mark.slow
@pytest.mark.skipif(not HAS_CUDA, reason="needs the cuda extra")
@pytest.mark.parametrize(("family", "step"), STEPS)
def test_a_step_compiles_for_eight_h100s(family, step):
    # Triton's upsampling takes the place of the sub-pixel one in the codec's step.
    program, kernels = traced(family, step, on_h100s, "norm_silu,upsample_conv:triton" if step == "codec" else "all")
    text = Slice.parse("h100:8").compile(program.lower()).as_text()
    assert re.search("all-to-all|all-gather|collective-permute", text)
    assert "gpu.triton" in text or "triton_kernel_call" in text
    has_attention = step != "codec"
    assert ("__cudnn$fmha" in text) == has_attention
    assert bool(re.search(r"__cudnn\$fmha\w*Backward", text)) == (has_attention and step != "play")
    assert ("mosaic_gpu" in text) == ("qk_rotary:mosaic_gpu" in kernels)
    if family == "dit" and step != "codec":
        assert f"qk_rotary:{'mosaic_gpu' if jax.__version_info__ >= (0, 11) else 'triton'}" in kernels
    if (family, step) == ("wham", "dynamics"):
        assert "masked_attention:cudnn" in kernels


@pytest.mark.slow
@pytest.mark.parametrize(("model", "step"), [("diamond", "play"), ("diamond", "dynamics"), ("vae", "play")])
def test_published_networks_lower_for_a_tpu_and_compile_for_h100s(model, step):
    text = traced(model, step, on_tpus)[0].lower(lowering_platforms=("tpu",)).as_text()
    assert "upsample_moments" in text and "tpu_custom_call" in text
    if HAS_CUDA:
        program, _ = traced(model, step, on_h100s, "upsample_moments:triton")
        text = Slice.parse("h100:8").compile(program.lower()).as_text()
        assert "gpu.triton" in text or "triton_kernel_call" in text


@pytest.mark.slow
@pytest.mark.parametrize("step", ["play", "dynamics"])
def test_a_ring_and_collective_matmuls_lower_for_a_tpu_and_compile_for_h100s(step):
    layout = "seq=4,ring=2,tensor=2,overlap=on"
    text = traced("dit", step, on_tpus, layout=layout)[0].lower(lowering_platforms=("tpu",)).as_text()
    assert "collective_permute" in text and "tpu_custom_call" in text
    if HAS_CUDA:
        program, kernels = traced("dit", step, on_h100s, layout=layout)
        assert "collective-permute" in Slice.parse("h100:8").compile(program.lower()).as_text()
        assert "partial_attention:cudnn" in kernels


@pytest.mark.slow
@pytest.mark.skipif(not HAS_CUDA, reason="needs the cuda extra")
def test_h100s_attend_to_the_cache_during_the_all_gather():
    mesh = on_h100s(Layout(seq=7, space=1, split=True, attention="gather"))
    step = Program(FAMILIES["dit"], mesh, Options()).traced(1)["advance"]
    order = read_program(Slice.parse("h100:8").compile(step.lower()).as_text())[ENTRY]
    events = ["attention" if "__cudnn$fmha" in each.attributes else each.operation for each in order]
    events = [each for each in events if each.startswith(("attention", "all-gather"))]
    assert events[:4] == ["all-gather-start", "attention", "all-gather-done", "attention"]


@pytest.mark.parametrize("platform", ["tpu", "gpu"])
@pytest.mark.parametrize("step", ["play", "codec"])
def test_float32_is_multiplied_in_float32(platform, step):
    program, _ = traced("dit", step, lambda layout: DeviceMesh.abstract(layout, platform), "none", "float32")
    text = program.lower(lowering_platforms=(platform.replace("gpu", "cuda"),)).as_text()
    products = [line for line in text.splitlines() if re.search(r"stablehlo\.(dot_general|convolution)\b", line)]
    inexact = [line for line in products if "HIGHEST" not in line]
    assert len(products) > 8 and not inexact


def test_a_users_own_xla_flag_wins(monkeypatch):
    assert compiler_options("gpu", "bfloat16")["xla_gpu_enable_latency_hiding_scheduler"]
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_latency_hiding_scheduler=false")
    assert list(compiler_options("gpu", "bfloat16")) == ["xla_gpu_graph_min_graph_size"]
