"""One step of training is the same step however it is laid out, split up or recomputed."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

from worldmodel.codecs.critics import Critics
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.parameters import named_weights
from worldmodel.core.sampler import Channels, Sampler
from worldmodel.core.schedule import Schedule
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.placing import place
from worldmodel.heads.action_predictor import commonest
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig
from worldmodel.training.muon import muon
from worldmodel.training.objective import Objective, codec_loss, family_loss
from worldmodel.training.update import HostStatus, Update

RNG = np.random.default_rng(0)
LATENTS = {"latents": RNG.standard_normal((4, 1, 3, 5, 4), np.float32), "actions": np.ones((3, 1, 2), np.float32)}
LONG_CLIP = {name: np.resize(array, (len(array) + 4, *array.shape[1:])) for name, array in LATENTS.items()}
PARALLEL = dataclasses.replace(toy.DIT, layers=1, flow_after=0, own_output_share=0.0)
DIGITS = LATENTS | {"latents": RNG.integers(0, 5, (4, 1, 3, 5, 1), np.int32)}
TOKENISER = TokeniserConfig(4, 16, 1, 1, 1, channels=2, codes=8, levels=5)
SIZES = dict(layers=1, width=24, heads=3, kv_heads=3, window=2, reach=1, code_width=8, clip_frames=4)
FAMILY = family_loss(Channels(), teacher_steps=1)


def predictor_loss(predictor, family, batch, keys, mesh):
    return predictor.loss(Sampler(family, Channels(), mesh.seq, 1), batch["latents"], batch["actions"], keys)


def actions_loss(predictor, _, batch, keys, mesh):
    return predictor.loss(batch["actions"][:, :, 0])


# The part that is trained, the world model's settings, the loss, a sample, and whether the world model teaches.
STAGES = {
    "codec": (
        "codec",
        toy.DIT,
        codec_loss(Critics()),
        {"frames": RNG.integers(0, 256, (2, 1, 12, 20, 3), np.uint8)},
        False,
    ),
    "parallel": ("dynamics", PARALLEL, FAMILY, LATENTS, False),
    "rollout": ("dynamics", toy.DIT, FAMILY, LATENTS, False),
    "wham": ("dynamics", WHAMConfig(**SIZES), FAMILY, DIGITS, False),
    "whamm": ("dynamics", WHAMMConfig(**SIZES, own_output_share=0.0), FAMILY, DIGITS, False),
    "multiverse": ("dynamics", toy.MULTIVERSE, FAMILY, LONG_CLIP, True),
    "predictor": (
        "predictor",
        PARALLEL,
        predictor_loss,
        {"latents": LATENTS["latents"][:2], "actions": LATENTS["actions"][:1]},
        True,
    ),
    "guesser": ("guesser", toy.DIT, actions_loss, {"actions": RNG.integers(0, 2, (7, 1, 2)).astype(np.float32)}, False),
}


def zeros(abstract):
    return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), abstract)


def objective(stage):
    part, dynamics, loss, sample, is_taught = STAGES[stage]
    model_config = ModelConfig(toy.SPEC, toy.CODEC, dynamics, {"predictor": toy.PREDICTOR, "guesser": toy.GUESSER})
    if sample is DIGITS:
        model_config = ModelConfig(toy.SPEC, TOKENISER, dynamics)
    teacher = toy.shaken(zeros(model_config.abstract()["dynamics"])) if is_taught else None
    return Objective(
        lambda: model_config.build(0)[part], loss, sample, teacher, stage not in ("codec", "multiverse", "guesser")
    )


@functools.cache
def stepped(stage, layout=None, **changes):
    """The metrics and the weights' change. The samples are alike, so only their noise can tell them apart."""
    goal, schedule = objective(stage), Schedule(10, **{"batch": 8} | changes)
    update = Update(goal, schedule, place(layout))
    first = named_weights(toy.shaken(zeros(goal.abstract)))
    if stage == "guesser":
        first["choices"] = commonest(goal.sample["actions"][None], toy.GUESSER.choices).ravel()
    batch = jax.device_put(jax.tree.map(lambda a: np.stack([a] * schedule.batch), goal.sample), update.batch_sharding)
    step = update.traced().lower().compile()
    progress, metrics, _ = step(
        update.placed_frozen(), update.begin(0, first), batch, update.placed_status(HostStatus())
    )
    after = update.ema(progress)
    # Adam's first step is the gradient's sign, which rounding decides wherever that is next to nothing.
    return jax.tree.map(float, metrics), {name: after[name] - first[name] for name in first if first[name].ndim == 2}


@pytest.mark.parametrize(
    ("stage", "layout", "changes"),
    [
        ("codec", "fsdp=2,seq=2,space=4", {"rematerialise": True}),
        ("parallel", "data=2,fsdp=2,seq=2,attention=all-to-all", {"rematerialise": True, "accumulate": 2}),
        ("rollout", "fsdp=2,seq=4,space=2", {"rematerialise": True}),
        ("parallel", "fsdp=2,tensor=3", {}),
        ("parallel", "seq=5,attention=ring", {"rematerialise": True, "keep": "attention,qkv,mlp"}),
        ("rollout", "seq=4,ring=2,tensor=2,overlap=on", {"rematerialise": True}),
        ("wham", "seq=3,tensor=2,attention=ring", {}),
        ("whamm", "fsdp=2,tensor=4,overlap=on", {"rematerialise": True}),
        ("multiverse", "fsdp=2,seq=2", {"rematerialise": True}),
        ("predictor", "fsdp=4,seq=2", {}),
        ("guesser", "data=2,fsdp=2,seq=2", {"accumulate": 2}),
    ],
)
@pytest.mark.slow
def test_every_stage_takes_the_same_step_under_any_layout(stage, layout, changes):
    (metrics, moves), (other_metrics, other_moves) = stepped(stage), stepped(stage, layout, **changes)
    assert other_metrics == pytest.approx(metrics, rel=1e-4)
    assert max(np.abs(move).max() for move in moves.values()) > 2e-4
    for name, move in moves.items():
        np.testing.assert_allclose(other_moves[name], move, atol=1e-5, err_msg=name)


@pytest.mark.slow
@settings(max_examples=4)
@given(st.data())
def test_any_layout_gives_one_devices_loss_and_gradient(data):
    fsdp = data.draw(st.integers(1, 2))
    tensor = data.draw(st.integers(1, 8 // fsdp))
    seq = data.draw(st.integers(1 + (tensor == 1), 8 // fsdp // tensor))
    choices = data.draw(st.sampled_from(["attention=ring", f"ring={math.gcd(seq, 2)}", "overlap=on"]))
    layout = f"fsdp={fsdp},seq={seq},tensor={tensor},{choices}"
    test_every_stage_takes_the_same_step_under_any_layout(data.draw(st.sampled_from(["parallel", "wham"])), layout, {})


def test_muon_gives_one_devices_update_for_a_matrix_too_wide_to_deal_out():
    gradient = RNG.standard_normal((5, 47), np.float32)

    def update(layout):
        mesh = place(layout)
        split = mesh.split(gradient.shape, mesh.fsdp)
        optimiser = muon([split], Schedule(weight_decay=0), mesh)
        step = mesh.shard_map(
            lambda each: optimiser.update(each, optimiser.init(each), each)[0], split.spec, split.spec
        )
        return split.unpadded(jax.jit(step)([split.padded(gradient)])[0])

    np.testing.assert_allclose(update("fsdp=3"), update(None), atol=1e-5)
    assert np.ptp(np.linalg.svdvals(update(None))) < 0.5 * np.linalg.svdvals(update(None)).max()


@pytest.mark.slow
def test_each_shard_draws_noise_of_its_own():
    alone, shared = (
        stepped("parallel", batch=1)[0],
        stepped("parallel", "data=2,fsdp=2,seq=2,attention=all-to-all", rematerialise=True, accumulate=2)[0],
    )
    # Eight samples with one noise would have the first one's gradient.
    assert shared["gradient_norm"] != pytest.approx(alone["gradient_norm"], rel=0.02)


@pytest.mark.slow
def test_bfloat16_rounds_the_products_and_not_the_weights():
    (exact, _), (metrics, moves) = (
        stepped("parallel"),
        stepped("parallel", "fsdp=2", precision="bfloat16", learning_rate=1e-5),
    )
    assert metrics != exact and metrics == pytest.approx(exact, rel=0.03)
    # These moves are far too small for a weight in bfloat16 to make.
    assert all(0 < np.abs(move).max() < 1e-4 and np.mean(move != 0) > 0.9 for move in moves.values())


def test_weights_are_made_in_shares_that_do_not_depend_on_the_layout():
    whole, split = (Update(objective("parallel"), Schedule(10, 3), place(layout)) for layout in (None, "fsdp=3"))
    progress = split.begin(0, {})
    for array in jax.tree.leaves(progress[3:]):
        assert not array.ndim or {len(shard.data) for shard in array.addressable_shards} == {len(array) // 3}
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-6),
        split.ema(progress),
        whole.ema(whole.begin(0, {})),
    )
