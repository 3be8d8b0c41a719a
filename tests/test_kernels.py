import importlib.util
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from worldmodel.kernels import backend
from worldmodel.kernels.norm_silu import norm_silu
from worldmodel.kernels.residual_norm import residual_norm


def by_hand_residual_norm(stream, update, modulation):
    total = stream + modulation[..., :1, :] * update
    normed = total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-6)
    return total, normed * (1 + modulation[..., 1:2, :]) + modulation[..., 2:, :]


def by_hand_norm_silu(features, scale, shift):
    normed = features / np.sqrt((features**2).mean(-1, keepdims=True) + 1e-6) * scale + shift
    return normed / (1 + np.exp(-normed))


CASES = [
    (residual_norm, by_hand_residual_norm, [(2, 1, 5, 24), (2, 1, 5, 24), (2, 1, 3, 24)]),
    # More rows than a block, and not a multiple of it.
    (residual_norm, by_hand_residual_norm, [(2, 169, 1920), (2, 169, 1920), (2, 3, 1920)]),
    (norm_silu, by_hand_norm_silu, [(1, 3, 5, 7), (7,), (7,)]),
    (norm_silu, by_hand_norm_silu, [(1, 23, 90, 80), (80,), (80,)]),
]


def operands_for(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape), dtype) for shape in shapes]


def on(name, operation):
    def run(*operands):
        with backend.use_backend(name):
            return operation(*operands)

    return run


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)])
@pytest.mark.parametrize("name", ["reference", "interpreter"])
def test_values(operation, by_hand, shapes, dtype, tolerance, name):
    operands = operands_for(shapes, dtype)
    expected = by_hand(*(np.asarray(operand, np.float64) for operand in operands))
    for got, wanted in zip(*map(jax.tree.leaves, (jax.jit(on(name, operation))(*operands), expected)), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(np.asarray(got, np.float64), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), CASES[::2])
def test_the_kernels_gradient_matches_finite_differences(operation, by_hand, shapes):
    def total(results, sine):
        return sum(sine(result).sum() for result in jax.tree.leaves(results))

    operands = operands_for(shapes)
    gradients = jax.jit(jax.grad(lambda operands: total(on("interpreter", operation)(*operands), jnp.sin)))(operands)
    for index, gradient in enumerate(gradients):
        direction = np.random.default_rng(index).standard_normal(gradient.shape)
        sides = []
        for nudge in (1e-6, -1e-6):
            nudged = [np.asarray(operand, np.float64) for operand in operands]
            nudged[index] += nudge * direction
            sides.append(total(by_hand(*nudged), np.sin))
        assert np.sum(gradient * direction) == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), CASES[1::2])
def test_a_kernel_declares_the_bytes_that_it_moves(operation, by_hand, shapes):
    operands = operands_for(shapes)
    traced = jax.make_jaxpr(on("tpu", operation))(*operands)
    moved = sum(4 * array.size for array in (*operands, *traced.out_avals))
    assert f"bytes_accessed={moved}," in str(traced)


def test_the_sharded_step_gives_the_same_frames_through_the_kernels():
    model, actions = toy.model(), [toy.SPEC.action(red=1)] * 2
    plain, fused = (toy.engine(model, "seq=2,space=2", steps=1, backend=name) for name in ("reference", "interpreter"))
    assert np.abs(toy.play(fused, fused.reset(), actions) - toy.play(plain, plain.reset(), actions)).max() <= 1


COMPILE_FOR_TPU = """
import jax, numpy as np
from jax.experimental import topologies
from parallel.layout import BY_DATA, WHOLE, Chips, Layout
from worldmodel.engine.model import Model
from worldmodel.engine.program import Program, State, Weights

chips = Chips(Layout(seq=8, space=8), topologies.get_topology_desc("v5e:2x4", "tpu").devices)
model = Model.open("doom")
program = Program(model.blueprint, chips, steps=1)
def shapes(tree, spec):
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=chips.sharding(spec)), tree)
weights, action = shapes(Weights(*map(jax.tree.leaves, model.networks)), WHOLE), np.zeros((1, 1, 7), np.float32)
rows = jax.eval_shape(program.begin, weights, model.starts[:1, None], action[:, None][:, :0], np.uint32(0))
print(program.step.lower(weights, State(shapes(rows, BY_DATA), 1), shapes(action, BY_DATA)).compile().as_text())
"""


@pytest.mark.skipif(importlib.util.find_spec("libtpu") is None, reason="needs the tpu extra")
def test_the_step_compiles_for_a_tpu_with_both_kernels():
    # libtpu reads these as it loads, so the compile has a process of its own.
    settings = {"TPU_ACCELERATOR_TYPE": "v5litepod-8", "TPU_WORKER_HOSTNAMES": "localhost", "TPU_LOG_DIR": "disabled"}
    result = subprocess.run(
        [sys.executable, "-c", COMPILE_FOR_TPU], env=os.environ | settings, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    calls = [line for line in result.stdout.splitlines() if "tpu_custom_call" in line]
    assert any("residual_norm" in call for call in calls)
    assert any("norm_silu" in call for call in calls)
