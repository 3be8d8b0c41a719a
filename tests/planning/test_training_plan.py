"""`plan --train`, and the rules of its analytic model on programs small enough to work out by hand."""

import dataclasses
import json
import re
import sys

import jax
import jax.numpy as jnp
import pytest
import toy
from compilers import TINY, needs_gpu_compiler, needs_tpu_compiler
from hypothesis import given
from hypothesis import strategies as st

from parallel.analytic import AnalyticModel
from parallel.layout import Layout
from parallel.mesh import WHOLE, DeviceMesh
from parallel.prices import PRODUCT_SHARE, Attention
from parallel.slices import Slice
from worldmodel.cli import main
from worldmodel.core.schedule import Schedule
from worldmodel.planning.compiler import compile_layout
from worldmodel.planning.estimate import Estimator
from worldmodel.planning.jobs import TrainingJob
from worldmodel.planning.search import largest_count
from worldmodel.training.preset_file import find_preset

SLICE = Slice.parse("v5e:2x2")
DEVICE, SQUARE = SLICE.device, jax.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)
SIZE, PRODUCT = 2 * 4096**2, 2 * 4096**3 / (PRODUCT_SHARE * DEVICE.flops)
MESH = DeviceMesh.abstract(Layout(fsdp=4), "tpu")
SMALL = "mid --train --dynamics.layers 1 --dynamics.clip-frames 6"


def foreseen(function):
    return AnalyticModel(jax.make_jaxpr(MESH.shard_map(function, WHOLE, WHOLE))(SQUARE).jaxpr, MESH, SLICE)


def rows(capsys, arguments):
    main(["plan", "--json", *arguments.split()])
    return json.loads(capsys.readouterr().out)


def test_a_chain_of_elementwise_work_is_one_pass_and_dead_work_is_none():
    found = foreseen(lambda x: (x @ x, jnp.tanh(2 * x + 1).T)[1])
    assert (found.cost.seconds, found.hbm_bytes) == (pytest.approx(2 * SIZE / DEVICE.hbm_rate), 2 * SIZE)


def test_a_loop_counts_each_turn_and_a_narrow_product_fills_whole_tiles():
    looped = foreseen(lambda x: jax.lax.scan(lambda y, _: (y @ x, None), x, length=5)[0])
    assert looped.cost.seconds == pytest.approx(5 * PRODUCT)
    narrow, wider = (foreseen(lambda x, depth=depth: x[:, :depth] @ x[:depth]).cost for depth in (1025, 1152))
    assert narrow.compute == wider.compute == pytest.approx(PRODUCT * 1152 / 4096)


def test_rematerialisation_trades_memory_for_time():
    def gradient(wrap):
        def deep(x):
            y = x
            for _ in range(8):
                y = wrap(lambda y: jnp.tanh(jnp.tanh(y @ x) @ x) @ x)(y)
            return y.sum()

        return foreseen(jax.value_and_grad(deep))

    kept, redone = gradient(lambda block: block), gradient(jax.checkpoint)
    assert kept.hbm_bytes > 24 * SIZE > redone.hbm_bytes > 8 * SIZE
    assert redone.cost.by_kind["products"] - kept.cost.by_kind["products"] == pytest.approx(16 * PRODUCT)


@needs_gpu_compiler
def test_cudnns_attention_is_priced_by_its_shapes_and_keeps_no_logits():
    def attend(x):
        heads = x.reshape(2, 8192, 16, 64)
        return jax.nn.dot_product_attention(heads[:, :4096], heads, heads, implementation="cudnn").sum()

    where, traced = Slice.parse("h100:4"), jax.make_jaxpr(MESH.shard_map(jax.grad(attend), WHOLE, WHOLE))(SQUARE)
    found, forward = (
        AnalyticModel(traced.jaxpr, MESH, where),
        where.prices.attention(Attention(32, 4096, 8192, 64)),
    )
    assert found.cost.compute == pytest.approx(3.5 * forward.busy, rel=0.02) and found.hbm_bytes < 8 * SIZE


def test_a_gathers_gradient_is_a_reduce_scatter():
    found = foreseen(jax.grad(lambda x: jnp.square(MESH.fsdp.gather(x, 0, 4 * 4096)).sum()))
    assert found.cost.sent == {"all-gather": 3 * SIZE, "reduce-scatter": 3 * SIZE}
    assert found.cost.network == pytest.approx(2 * (3 * SIZE / 2 / DEVICE.link_rate + 2e-6))


def test_a_collective_overlaps_work_that_does_not_need_it_unless_a_barrier_holds_it_back():
    def traffic(is_held):
        def step(x):
            share = x[:64]
            square = x @ x
            share, square = jax.lax.optimization_barrier((share, square)) if is_held else (share, square)
            return MESH.fsdp.gather(share, 0, 256) @ square

        return foreseen(step).cost.traffic[0]

    assert traffic(False).waited == 0 < traffic(True).waited == pytest.approx(traffic(True).seconds)


@pytest.mark.slow
def test_fsdp_gathers_a_layer_during_the_one_before_and_kept_results_trade_memory_for_time():
    preset = find_preset("platform-256")
    model_config = dataclasses.replace(preset.model_config, dynamics=dataclasses.replace(preset.dynamics, layers=4))

    def estimate(*keep):
        schedule = Schedule(1, 16, rematerialise=True, keep=",".join(keep))
        return Estimator(TrainingJob(model_config, SLICE, "dynamics", schedule, 4))(Layout(fsdp=4))

    least, most = estimate(), estimate("attention", "qkv", "mlp")
    assert most.cost.compute < 0.9 * least.cost.compute and most.hbm_bytes > 1.2 * least.hbm_bytes
    gathers = [each for each in least.cost.traffic if (each.scope, each.kind) == ("weights", "all-gather")]
    assert sum(each.waited for each in gathers) < 0.3 * sum(each.seconds for each in gathers)


@given(st.integers(0, 50), st.integers(1, 20), st.integers(0, 400), st.integers(0, 600), st.integers(1, 40))
def test_the_largest_count_is_exact_though_memory_is_flat_at_first(base, slope, floor, limit, first):
    def needs(count):
        return max(floor, base + slope * count)

    assert largest_count(needs, limit, first) == sum(needs(count) <= limit for count in range(1, 700))


@pytest.mark.slow
def test_a_chips_state_falls_with_fsdp_and_the_largest_batch_just_fits(capsys):
    flags = f"{SMALL} --topology v5e:16x16 --compile 0"
    (row,) = rows(capsys, f"{flags} --layout data=16,fsdp=16")
    assert 0 < row["share_of_peak"] < 1 and row["batch"] == 256
    assert row["step_ms"] == pytest.approx(row["compute_ms"] + row["memory_ms"] + row["network_ms"])
    assert set(row["wire_bytes"]) == {"all-gather", "all-reduce", "all-to-all", "reduce-scatter"}
    with pytest.raises(SystemExit, match=f"Set --dynamics-training.batch to {row['largest_batch']},"):
        main(f"plan {flags} --layout data=16,fsdp=16 --dynamics-training.batch {row['largest_batch'] + 1}".split())
    assert "Estimates, not measurements" in capsys.readouterr().out

    preset = find_preset("race-720")
    model_config = dataclasses.replace(preset.model_config, dynamics=dataclasses.replace(preset.dynamics, layers=2))
    job = TrainingJob(model_config, Slice.parse("v5e:16x16"), "dynamics", preset.dynamics_training, 4)
    whole, split = (Estimator(job)(Layout(256 // fsdp, fsdp=fsdp)).to_json() for fsdp in (1, 64))
    assert split["state_bytes"] == pytest.approx(whole["state_bytes"] / 64, rel=0.002)
    # Muon's share of the matrices, padded for each of 256 chips, would be many times the state.
    assert whole["wire_bytes"].get("all-gather", 0) < whole["state_bytes"]


@pytest.mark.parametrize("stage", ["codec", "distillation"])
@pytest.mark.slow
def test_a_training_step_lowers_for_a_tpu_with_its_kernels(stage):
    preset = find_preset("mid")
    codec = dataclasses.replace(preset.codec, patch=4, encoder_widths=(8, 8), decoder_widths=(16, 128))
    small = dataclasses.replace(preset, codec=codec, dynamics=dataclasses.replace(preset.dynamics, layers=1))
    job = TrainingJob(small.model_config, SLICE, stage, dataclasses.replace(preset.dynamics_training, batch=2), 2)
    traced = job.update(DeviceMesh.abstract(Layout(fsdp=2, seq=2, space=2), "tpu")).traced()
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.reduce_scatter" in text and ("upsample_conv" if stage == "codec" else "splash_mha_dkv") in text


@pytest.mark.slow
@needs_gpu_compiler
def test_a_step_compiled_for_gpus_is_near_the_one_that_the_analytic_model_foresees():
    dynamics = dataclasses.replace(toy.DIT, layers=1, flow_after=0, own_output_share=0.0)
    model_config, where = toy.ModelConfig(toy.SPEC, toy.CODEC, dynamics), Slice.parse("h100:2")
    rough = Estimator(TrainingJob(model_config, where, "dynamics", Schedule(1, 255), 4))(Layout(fsdp=2))
    compiled = compile_layout(rough)
    assert (compiled.is_compiled, compiled.to_json()["batch"]) == (True, 256) and compiled.cost.network > 0
    assert compiled.cost.sent["reduce-scatter"] == pytest.approx(rough.cost.sent["reduce-scatter"], rel=0.1)
    assert 0.5 < compiled.hbm_bytes / rough.hbm_bytes < 2
    assert 0.5 < compiled.cost.seconds / rough.cost.seconds < 2


@pytest.mark.slow
def test_training_is_planned_for_gpus_with_no_compiler(monkeypatch, capsys):
    for module in Slice.parse("b200:1").compilers:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.cuda_versions", None)
    (row,) = rows(capsys, f"{TINY} --train --dynamics.clip-frames 6 --topology b200:2x8 --layout data=2,fsdp=8")
    assert row["estimate"] == "analytic" and 0 < row["share_of_peak"] < 1 and row["network_ms"] > 0


@pytest.mark.slow
def test_auto_trains_on_a_number_of_devices_that_splits_no_batch(lamp_store, tmp_path):
    flags = (
        "--devices 3 --layout auto --steps 1 --dynamics.own-output-share 0 --dynamics.layers 1 --dynamics.flow-after 0"
    )
    unwanted = [f"--{each}.steps=0" for each in ("distillation", "predictor-training", "guesser-training")]
    child = toy.start_command("train", "tiny", "--data", lamp_store.path, "--out", tmp_path, *flags.split(), *unwanted)
    said = child.communicate()[1]
    assert child.returncode == 0 and re.search("chose (seq|tensor)=3,space=3", said), said


@needs_tpu_compiler
def test_a_training_step_compiles_for_a_tpu(capsys):
    (row,) = rows(capsys, f"{SMALL} --topology v5e:2x2 --layout fsdp=2,seq=2 --dynamics-training.batch 8")
    assert (row["estimate"], row["fits"]) == ("compiled", True)
    assert 0 < row["share_of_peak"] < 1 and row["wire_bytes"]["all-gather"] and row["largest_batch"] >= 8


def test_lora_is_planned_with_little_state(capsys):
    flags = f"{SMALL} --topology v5e:2x2 --compile 0 --layout data=4"
    whole, adapted = (rows(capsys, f"{flags} --lora {rank}")[0] for rank in (0, 4))
    assert adapted["state_bytes"] < 0.5 * whole["state_bytes"]
