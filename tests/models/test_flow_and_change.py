"""The DiT's measured flow, and the weight that losses give to what changes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from flax import nnx

import worldmodel as wm
from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.codec import LatentShape, no_extra_loss
from worldmodel.layers.change import MOST_WEIGHT, change_weights
from worldmodel.models.dit.grid import Grid
from worldmodel.models.dit.network import Outputs
from worldmodel.models.dit.optical_flow import measured_flow
from worldmodel.models.dit.outputs import Target, errors

GRID = Grid((2, 18, 22, 4), patch=4)
flow_between = jax.jit(lambda before, after: GRID.flow_between(before, after, Axis()))


def waves(seed, down=0.0, across=0.0):
    """A smooth latent, read from that far away."""
    rng, (players, rows, columns, channels) = np.random.default_rng(seed), GRID.shape
    row, column = np.indices((rows, columns))[:, :, :, None, None]
    first, second, phase = rng.uniform(-1.2, 1.2, (3, players, 1, 1, channels, 6))
    return (
        np.sin(first * (row + down) + second * (column + across) + 3 * phase).mean(axis=-1, dtype=np.float32)[
            None, None
        ]
        * 3
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_move_of_several_cells_is_measured_to_a_tenth_of_one(seed):
    move = np.random.default_rng(seed).uniform(-3, 3, 2)
    flow = np.asarray(flow_between(waves(seed), waves(seed, *move)))
    np.testing.assert_allclose([np.median(each) for each in np.split(flow, 2, axis=-1)], move, atol=0.1)


def test_the_measured_flow_moves_one_latent_onto_the_other_and_each_view_has_its_own():
    before = waves(0)
    after = np.concatenate([waves(0, 1.5, -2.5)[:, :, :1], before[:, :, 1:]], axis=2)
    moved = GRID.join(GRID.moved(before, flow_between(before, after), Axis()), Axis())
    left, at_first = (np.abs(each - after)[0, 0, :, 3:-3, 3:-3].mean(axis=(1, 2, 3)) for each in (moved, before))
    assert left[0] < at_first[0] / 5 and left[1] < 1e-3


def test_a_larger_latent_is_searched_further():
    before, after = (waves(0, 0, across)[0, 0].repeat(5, axis=1).repeat(5, axis=2) for across in (0, 2))
    np.testing.assert_allclose(np.median(jax.jit(measured_flow)(before, after), axis=(0, 1, 2)), [0, 10], atol=0.2)


def test_a_blank_picture_has_not_moved():
    blank = np.zeros_like(waves(0))
    np.testing.assert_allclose(flow_between(blank, blank), 0, atol=1e-5)


@pytest.mark.parametrize("guided", [False, True])
def test_a_guided_dit_draws_along_the_measured_flow_and_any_other_along_its_own(guided):
    config = dataclasses.replace(toy.DIT, guided=guided, context_noise=0.0, worn_share=0.0, own_output_share=0.0)
    family = config.build(wm.Spec(72, 88, 2, 30, ["a", "b"]), LatentShape(GRID.shape), nnx.Rngs(0))
    clip, keys = np.concatenate([waves(0), waves(0, 0, 2)], axis=1), jax.random.split(jax.random.key(0), 1)
    drawing = jax.jit(lambda: family.loss(clip, jnp.zeros((1, 1, 2, 2)), keys, Seq()))()["drawing"]
    assert drawing < 0.2 if guided else drawing > 0.6


@pytest.mark.parametrize("count", [0, 1, 30, 500, 1000])
def test_weights_by_change_average_one(count):
    changed = (jnp.arange(1000) < count).astype(jnp.float32)
    weights = np.asarray(change_weights(changed, changed.mean(keepdims=True)))
    assert weights.mean() == pytest.approx(1, abs=1e-5) and weights.min() > 0.5
    assert weights[0] / weights[-1] == pytest.approx(
        1 + 1 / (count / 1000 + 1 / MOST_WEIGHT) * (0 < count < 1000), 1e-4
    )


def test_the_dit_minds_a_lost_ball_far_more_than_as_large_a_fault_in_the_scenery():
    network = toy.model(dynamics=dataclasses.replace(toy.DIT, flow_after=0)).dynamics.network
    before = jnp.zeros((1, 1, *network.grid.shape))
    after = before.at[..., 1, 1, :].set(1)

    @jax.jit
    def drawing(guess):
        clean = network.grid.split(guess, Seq())
        outputs = Outputs(clean, clean[..., 0], clean[..., 0, 0], network.empty_cache(1, Seq()))
        return errors(network, outputs, Target.of(network, before, after, Seq()), Seq())["drawing"]

    assert drawing(before) > 10 * drawing(after.at[..., 0, 3, :].set(1)) > 0


@pytest.mark.parametrize("config", [toy.CODEC, TokeniserConfig(4, 16, 1, 1, 1)])
def test_a_codec_minds_what_is_about_to_change_and_is_even_if_all_does(config):
    codec, keys = config.build(toy.SPEC, nnx.Rngs(0)), jax.random.split(jax.random.key(0), 4)
    grey = np.full((4, *toy.SPEC.frame_shape), 127, np.uint8)
    with_ball = grey.copy()
    with_ball[..., 5:7, 9:11, :] = 255
    loss = jax.jit(lambda following: codec.loss_by_change(with_ball, following, keys, Axis(), no_extra_loss)["loss"])
    assert float(loss(0 * grey)) == pytest.approx(float(loss(with_ball)), rel=1e-4)
    assert loss(grey) > 1.5 * loss(with_ball)
