import dataclasses
import types

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.linalg
import toy
from flax import nnx

import worldmodel as wm
from parallel.axis import Axis
from worldmodel.codecs.critics import Critics, WithDiscriminator, loss_with_critics
from worldmodel.codecs.quantisers import usage
from worldmodel.engine.placing import place
from worldmodel.evaluation import measures
from worldmodel.layers.resnet import BLOCKS, HALVING, open_resnet
from worldmodel.training.run import train

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def resnet_file(tmp_path_factory):
    """Random weights, eight channels wide, under the real names."""
    layers = [("conv1", "bn1", 3, 7), *((f"{b}.conv{n}", f"{b}.bn{n}", 8, 3) for b in BLOCKS for n in (1, 2))]
    arrays = {}
    for name, norm, inputs, side in [*layers, *((f"{b}.downsample.0", f"{b}.downsample.1", 8, 1) for b in HALVING)]:
        arrays[f"{name}.weight"] = RNG.standard_normal((8, inputs, side, side)) / side / inputs**0.5
        arrays |= {f"{norm}.{part}": RNG.uniform(0.5, 1, 8) for part in ("weight", "running_var")}
        arrays |= {f"{norm}.{part}": RNG.uniform(0, 0.1, 8) for part in ("bias", "running_mean")}
    safetensors.numpy.save_file(arrays, path := tmp_path_factory.mktemp("resnet") / "model.safetensors")
    return str(path)


def test_the_frechet_distance_is_the_textbooks():
    first, second = RNG.standard_normal((2, 50, 4)) @ RNG.standard_normal((2, 4, 4)) + [[[0]], [[1]]]
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b))
    assert measures.frechet_distance(first, second) == pytest.approx(expected.real)
    assert measures.frechet_distance(first[:3], first[:3]) == pytest.approx(0, abs=1e-9)


def test_the_wasserstein_distance_ignores_order():
    points = RNG.standard_normal((40, 2))
    assert measures.wasserstein_distance(points, RNG.permutation(points) + np.array([3, 4])) == pytest.approx(5)


def test_a_flat_picture_is_further_from_the_game_than_other_real_ones(resnet_file):
    real = RNG.integers(0, 256, (4, 9, 4, 16, 3), np.uint8)
    scores = measures.consistency(open_resnet(resnet_file), real, np.full_like(real, 128))
    assert scores["frechet_resnet18"] > 3 * scores["of_real_frames"] > 0
    with pytest.raises(wm.UserError, match="not the weights of a ResNet-18"):
        open_resnet(__file__)


def stand_in(kept=1.0, presses=0.0):
    """An engine whose picture fades by a set share each frame, and whose player always does the same."""

    def step(state, action):
        return kept * state, np.uint8(kept * state)

    def suggest(state):
        return np.full((len(state), 1, 2), presses, np.float32)

    def reset(frames, *_, seed=0):
        seeds.append(seed)
        return 1.0 * frames[:, -1]

    seeds = []
    return types.SimpleNamespace(spec=toy.SPEC, reset=reset, step=step, suggest=suggest, seeds=seeds)


@pytest.mark.parametrize(("kept", "stayed"), [(1, 5), (0.95, 5), (0.9, 0)])
def test_a_thing_has_stayed_if_half_is_left_after_ten_frames(kept, stayed):
    given = RNG.integers(0, 256, (5, 2, *toy.SPEC.frame_shape), np.uint8)
    assert measures.persistency(stand_in(kept), given, worlds=2) == {"stayed": stayed, "pasted": 5}


@pytest.mark.parametrize(("presses", "distance"), [(1, 0), (0, 2**0.5)])
def test_diversity_sets_the_models_actions_against_unseen_ones(presses, distance):
    given, actions = np.zeros((7, 2, *toy.SPEC.frame_shape), np.uint8), np.ones((7, 5, 1, 2), np.float32)
    scores = measures.diversity(engine := stand_in(presses=presses), given, actions, worlds=2)
    assert len(set(engine.seeds)) == len(engine.seeds) == 2
    assert scores == {"wasserstein": pytest.approx(distance), "of_recorded_actions": 0}


@pytest.mark.parametrize(("digits", "book"), [(1, "16"), (3, "4,096"), (14, "16^14")])
def test_the_use_of_a_codebook_is_counted(digits, book):
    tokens = np.tile(np.arange(4)[:, None], (5, digits))
    assert usage(tokens, 16) == f"20 tokens use 4 of the book's {book} codes, and carry 2.0 bits each."


def test_each_side_of_a_contest_learns_from_its_own_loss_alone():
    critics, frames = Critics(adversarial=1, widths=(4,)), toy.episode(0, 2).frames
    contest, keys = (
        WithDiscriminator(toy.CODEC.build(toy.SPEC, nnx.Rngs(0)), critics, nnx.Rngs(1)),
        jax.random.split(jax.random.key(0)),
    )
    gradient = jax.jit(
        jax.grad(
            lambda each, at: loss_with_critics(critics, each, None, frames, frames[::-1], keys, Axis(), at)["loss"]
        )
    )
    early, late, plain = gradient(contest, 0.0), gradient(contest, 0.5), gradient(contest.codec, 0.5)

    def gap(first, second):
        return max(np.abs(a - b).max() for a, b in zip(*map(jax.tree.leaves, (first, second)), strict=True))

    assert gap(early.codec, plain) < 1e-6 < 1e-3 < gap(late.codec, plain)
    assert gap(early.discriminator, late.discriminator) == 0 and early.discriminator.verdict.weights[...].any()


@pytest.mark.slow
def test_a_run_with_both_critics_keeps_a_plain_codec(resnet_file, lamp_store, tmp_path):
    critics = Critics(0.01, resnet_file, 0.002, widths=(4,))
    dynamics = dataclasses.replace(toy.DIT, layers=1, flow_after=0, own_output_share=0.0)
    recipe = dataclasses.replace(toy.RECIPE.capped(2), critics=critics, dynamics=dynamics)
    train(recipe, lamp_store, tmp_path / "run", place("fsdp=2"))
    curves = b"".join(file.read_bytes() for file in (tmp_path / "run/curves").iterdir())
    assert all(
        f"codec-adversarial/{name}".encode() in curves for name in ("perceptual", "adversarial", "discriminator")
    )
    assert wm.load(tmp_path / "run").spec == toy.SPEC
