import dataclasses

import jax
import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.core.parameters import filled, named_weights
from worldmodel.engine.model import Model
from worldmodel.engine.placing import place
from worldmodel.training.lora import Adapters
from worldmodel.training.objective import objective_for
from worldmodel.training.update import HostStatus, Update

SCHEDULE = wm.Schedule(10, 2, 0.05, average_decay=0.0)


def steps(objective, given, layout, count):
    """The losses, and the weights afterwards."""
    update, rng, losses = Update(objective, SCHEDULE, place(layout)), np.random.default_rng(0), []
    batch = jax.tree.map(lambda like: rng.random(like.shape).astype(like.dtype), objective.batch(2))
    step, state, frozen = update.traced().lower().compile(), update.begin(0, given), update.placed_frozen()
    for _ in range(count):
        placed = jax.device_put(batch, update.batch_sharding)
        state, metrics, _ = step(frozen, state, placed, update.placed_status(HostStatus()))
        losses.append(float(metrics["loss"]))
    return losses, update.ema(state)


@pytest.mark.slow
def test_adapters_begin_as_the_model_merge_at_their_rank_and_train_alike_in_any_layout():
    model = toy.model(dynamics=dataclasses.replace(toy.DIT, layers=1, flow_after=0, heads=2, kv_heads=2))
    whole, given = objective_for(model.config, "dynamics"), named_weights(model.dynamics)
    adapters = Adapters(whole, given, 2, 0)
    losses, trained = steps(adapters.objective, adapters.given, None, 3)
    assert losses[0] == pytest.approx(steps(whole, given, None, 1)[0][0], rel=1e-5)
    assert sum(each.size for each in trained.values()) < sum(each.size for each in given.values()) / 3
    merged = named_weights(filled(whole.abstract, adapters.merged(trained)))
    adapted = given.keys() - trained.keys()
    assert {np.linalg.matrix_rank(merged[name] - given[name], 1e-4) for name in adapted} == {2}
    split = steps(adapters.objective, adapters.given, "fsdp=2,seq=2,tensor=2", 3)[0]
    assert split == pytest.approx(losses, rel=1e-3)


def test_the_gradient_holds_nothing_as_large_as_the_model():
    model = toy.model(dynamics=dataclasses.replace(toy.DIT, width=384, layers=4))
    whole, given = objective_for(model.config, "dynamics"), named_weights(model.dynamics)
    adapted = Adapters(whole, given, 2, 0).objective
    program = str(Update(adapted, SCHEDULE, place(None)).traced().jaxpr)
    state = sum(each.size for each in jax.tree.leaves(Update(adapted, SCHEDULE, place(None)).shapes))
    assert state < sum(each.size for each in given.values()) / 4
    # A rollout adds up its gradients in zeros like the weights.
    assert not [line for line in program.splitlines() if "f32[384,384] = broadcast_in_dim" in line]


@pytest.mark.slow
def test_a_run_with_lora_is_a_plain_model_and_resumes_only_at_its_rank(
    lamp_run, lamp_store, tmp_path, without_pictures
):
    given = {"data": lamp_store, "out": tmp_path, "init": lamp_run}
    wm.train(toy.RECIPE, steps=4, lora=2, **given)
    assert Model.open(tmp_path).config == Model.open(lamp_run).config and wm.preset(tmp_path / "recipe.toml").lora == 2
    with pytest.raises(wm.UserError, match="begun with another lora: 2"):
        wm.train(toy.RECIPE, steps=8, **given)


def test_lora_needs_a_model_to_adapt(lamp_store, tmp_path):
    with pytest.raises(wm.UserError, match="Give that as --init"):
        wm.train(toy.RECIPE, data=lamp_store, out=tmp_path, lora=4)
