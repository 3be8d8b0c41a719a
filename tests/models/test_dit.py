import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
import turret
from flax import nnx

import worldmodel as wm
from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.layers.conditioning import from_rest
from worldmodel.layers.dense import Dense
from worldmodel.layers.resample import resample
from worldmodel.models.dit.network import Inputs
from worldmodel.models.rollout import rollout_loss
from worldmodel.training.muon import orthogonalise

FRAMES = 11


@pytest.fixture(scope="module")
def network():
    return toy.model(dynamics=dataclasses.replace(toy.DIT, window=3, clip_frames=5, time_every=1)).dynamics.network


@jax.jit
def run(network, inputs, cache):
    return network(inputs, cache, Seq())


def history(network, frames):
    rng, lead = np.random.default_rng(0), frames.shape
    noisy, previous = rng.standard_normal((2, *lead, *network.grid.shape), np.float32)
    levels = rng.random((3, *lead), np.float32)
    return Inputs(network.grid.split(noisy, Seq()), previous, rng.random((*lead, 2, 1, 2), np.float32), *levels, frames)


def test_cached_steps_equal_one_pass_across_wraps_and_gaps(network):
    # The second world is out of step with the first, and skips frames.
    frames = np.array([np.arange(FRAMES), [1, 2, 4, 5, 6, 9, 10, 14, 15, 16, 18]])
    inputs, cache = history(network, frames), network.empty_cache(2, Seq())
    whole = run(network, inputs, None).clean
    for time in range(FRAMES):
        outputs = run(network, jax.tree.map(lambda array, time=time: array[:, time : time + 1], inputs), cache)
        np.testing.assert_allclose(outputs.clean[:, 0], whole[:, time], atol=2e-4)
        cache = outputs.cache.keeping_newest()


def test_a_frame_sees_its_window_and_never_the_future(network):
    inputs = history(network, np.tile(np.arange(FRAMES), (2, 1)))
    changed = inputs._replace(noisy=inputs.noisy.at[0, 2].add(1))
    difference = np.abs(run(network, changed, None).clean - run(network, inputs, None).clean).max(axis=(2, 3, 4))
    # Two layers, each looking three frames back.
    assert np.flatnonzero(difference[0]).tolist() == list(range(2, 9))
    assert not difference[1].any()


@pytest.mark.parametrize("first", [250, 2_000_000_000])
def test_positions_never_run_out(network, first):
    frames = np.tile(np.arange(FRAMES), (2, 1))
    early, late = (run(network, history(network, frames + start), None).clean for start in (0, first))
    np.testing.assert_allclose(late, early, atol=2e-4)


def test_the_uncached_path_makes_the_same_latents_across_wraps():
    # With one layer that looks back and one pass, the cache holds just what the context gives.
    config = dataclasses.replace(toy.DIT, sampling_steps=1)
    dit, rng = toy.model(dynamics=config).dynamics, np.random.default_rng(0)
    keys = jax.random.split(jax.random.key(0), 2)
    latents, actions = rng.standard_normal((2, 3, 1, 3, 5, 4), np.float32), rng.random((2, 9, 1, 2), np.float32)
    advance = jax.jit(lambda state, action: dit.advance(state, action, keys, Seq(), 1))
    uncached = jax.jit(lambda latents, actions, action: dit.advance_uncached(latents, actions, action, keys, 1))
    state = jax.jit(lambda: dit.begin(latents, actions[:, :2], keys, Seq(), dit.config.sampling_steps))()
    for time in range(2, 9):
        state, latent = advance(state, actions[:, time])
        # One frame more than the window needs, since an action before the first is taken to be rest.
        first = max(0, time - config.context_frames)
        expected = uncached(latents[:, first:], actions[:, first:time], actions[:, time])
        np.testing.assert_allclose(latent, expected, atol=1e-3)
        latents = np.concatenate([latents, latent[:, None]], axis=1)


@pytest.mark.parametrize("dit", [toy.DIT, turret.DIT], ids=["plain", "sketched"])
def test_whatever_its_gates_the_picture_does_not_diverge(tmp_path, dit):
    model = turret.model(turret.store(tmp_path, episodes=2), dynamics=dit)
    head, channels = model.dynamics.network.head, model.dynamics.network.grid.shape[-1]
    head.weights[...] *= 0
    for keep, sharpen in ((0.3, 0), (0, 0.3), (-2.5, 3)):
        cell = [0.5] * channels + [keep, sharpen, 0]
        head.bias[...] = jnp.array([-1, *cell * dit.patch**2])
        engine = toy.engine(model)
        state = engine.reset()
        for _ in range(100):
            state, _ = engine.step(state, engine.spec.action(right=1))
        assert np.abs(state.rows.dynamics.previous).max() < 100


def test_resampling_is_exact_on_a_parabola():
    def parabola(row, column):
        return (row - 2.0) ** 2 + 3.0 * column

    image = parabola(*np.indices((8, 8)))[None, :, :, None]
    row, column = np.random.default_rng(0).uniform(1, 6, (2, 20))
    found = resample(jnp.asarray(image), jnp.zeros(20, int), jnp.asarray(row), jnp.asarray(column))
    np.testing.assert_allclose(found[:, 0], parabola(row, column), atol=1e-4)


def test_a_rollouts_gradient_is_that_of_its_steps_with_the_carry_held_fixed():
    def step(weight, carry, given):
        guess = jnp.tanh(weight * carry)
        return {"loss": (guess - given) ** 2}, guess

    def unrolled(weight):
        carry, losses = 1.0, []
        for given in jnp.arange(3.0):
            metrics, carry = step(weight, jax.lax.stop_gradient(carry), given)
            losses.append(metrics["loss"])
        return sum(losses) / 3

    found = jax.value_and_grad(lambda weight: rollout_loss(step, weight, 1.0, jnp.arange(3.0))["loss"])(0.7)
    np.testing.assert_allclose(found, jax.value_and_grad(unrolled)(0.7), rtol=1e-5)


def test_bfloat16_gradients_are_close_to_float32s():
    layer, rows = Dense(16, 8, nnx.Rngs(0), bias=False), jax.random.normal(jax.random.key(0), (2, 5, 16))
    gradient = jax.jit(jax.grad(lambda layer, rows: jnp.sin(layer(rows)).sum(), (0, 1)))
    narrow = gradient(jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), layer), rows)
    for got, wanted in zip(*map(jax.tree.leaves, (narrow, gradient(layer, rows))), strict=True):
        np.testing.assert_allclose(np.asarray(got, np.float32), wanted, atol=0.06)


def test_muon_evens_out_singular_values():
    matrix = np.random.default_rng(0).standard_normal((8, 20)) * np.geomspace(1, 30, 8)[:, None]
    values = np.linalg.svd(orthogonalise(jnp.asarray(matrix), Axis()), compute_uv=False)
    assert 0.6 < values.min() <= values.max() < 1.25


def test_a_choice_is_told_as_buttons_and_a_small_mouse_movement_is_not_lost():
    controls = wm.Control("pick", "choice", 0, 3, rest=1), wm.Control("x", "movement", -500, 300), "fire"
    spec = wm.Spec(8, 8, 1, 30, controls)
    actions = np.stack([spec.action(), spec.action(pick=3, x=-500, fire=1), spec.action(pick=0, x=10)])
    expected = [[0, 0, 0, 0, 0], [-2, 2, 0, 0, 2], [0.1816, 0, 2, 0, 0]]
    for given in (actions, jax.numpy.asarray(actions)):
        np.testing.assert_allclose(from_rest(spec, given), expected, atol=1e-4)
