import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.codecs.identity import PixelsConfig
from worldmodel.core.parameters import named_weights
from worldmodel.exporting.web.rules import Unsupported
from worldmodel.exporting.web.site import graphs_of
from worldmodel.exporting.web.translate import to_onnx
from worldmodel.models.diamond.config import Diffusion
from worldmodel.models.diamond.family import DiamondConfig

X = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
N = np.int32([-(2**31), -7, -1, 0, 1, 3, 9, 2**31 - 1])


def run(model, inputs):
    onnx.checker.check_model(model)
    # On one thread, as in a browser.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    wide = {name: np.asarray(each, np.int32 if each.dtype.kind in "iu" else None) for name, each in inputs.items()}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, wide), strict=True))


def assert_same(function, x=X, n=N, tolerance=1e-5):
    def named(given):
        return {f"out{at}": each for at, each in enumerate(jax.tree.leaves(function(given["x"], given["n"])))}

    inputs = {"x": x, "n": n}
    got = run(to_onnx(named, inputs), inputs)
    for name, wanted in jax.jit(named)(inputs).items():
        assert got[name].shape == wanted.shape, name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got[name], wanted, atol=tolerance, rtol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], np.asarray(wanted).astype(got[name].dtype), name)


def keys_of(n):
    return jax.random.split(jax.random.fold_in(jax.random.key(n[5]), n[6]), 3)


CASES = {
    "integers": lambda x, n: (n // 4, n % 5, n >> 2, n << 3, n * n, ~n & 12, jax.lax.rem(n, 4), jnp.abs(n[1:]), n != 3),
    "unsigned": lambda x, n: (
        (u := n.astype(jnp.uint32)) > 5,
        u >> 3,
        u % 7,
        jnp.maximum(u, 8),
        u.astype(jnp.float32),
        n.astype(jnp.uint8) + 250,
        n.astype(jnp.int8) >> 1,
    ),
    "floats": lambda x, n: (
        jnp.arctan2(x[0], x[1]),
        jnp.round(2 * x),
        jax.lax.round(x),
        x % 0.7,
        x**3,
        jax.nn.gelu(x, approximate=False),
        jax.nn.softplus(x),
        jax.nn.softmax(x),
        jnp.nan_to_num(jnp.log(x)),
        (9 * x).astype(jnp.int32),
    ),
    "reductions": lambda x, n: (
        x.max((0, 2)),
        (x > 1).any(1),
        (x > -2).all(),
        x.argmin(1),
        (x > 0).argmax(),
        jnp.cumsum(x, 1),
        jax.lax.cummax(x, 2, reverse=True),
        jnp.sum(n[:3] * 3),
        jax.lax.reduce_window(x, 0.0, jax.lax.max, (1, 3, 3), (1, 1, 2), "SAME"),
    ),
    "order": lambda x, n: (jnp.sort(x, 1), jnp.argsort(n[::-1] % 3), jax.lax.top_k(jnp.floor(x), 3)),
    "shapes": lambda x, n: (
        x[::-1, 1::2].T,
        jnp.pad(x > 0, ((1, 0), (0, 2), (0, 0))),
        jax.lax.pad(x, 2.0, ((0, -1, 0), (1, 1, 2), (0, 0, 0))),
        jnp.tile(n, (2, 2)),
        jnp.concatenate([x[:0], x, jnp.ones((1, 4, 5))]),
        jnp.broadcast_to(x[:, :1], x.shape) + n[4],
    ),
    "products": lambda x, n: (
        jnp.einsum("abc,adc->dab", x, x),
        x[0, 0] @ x[1, 1],
        jax.lax.conv_general_dilated(
            x[None], X[:2, :2, :, None].repeat(3, 3), (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
    ),
    "random": lambda x, n: (
        jax.vmap(lambda key: jax.random.normal(key, (3000,)))(keys_of(n)) / 100,
        jax.random.randint(keys_of(n)[1], (9,), 0, 7),
        jax.random.categorical(keys_of(n)[n[4]], x),
        jax.random.key_data(keys_of(n)),
    ),
    "control": lambda x, n: (
        jax.lax.scan(lambda total, row: (total * 2 + row, total.sum()), x[0], x, reverse=True),
        jax.lax.while_loop(lambda each: each[1] < n[6], lambda each: (each[0] + x, each[1] + 2), (x, n[3])),
        [jax.lax.switch(n[at], [jnp.sin, jnp.cos, lambda each: each], x) for at in (3, 4, 6)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_onnx_gives_jaxs_values(name):
    assert_same(CASES[name])


@settings(max_examples=8)
@given(st.lists(st.integers(-6, 6), min_size=4, max_size=4), st.sampled_from(["clip", "fill"]))
def test_any_indices_are_clamped_filled_or_dropped_as_in_jax(places, mode):
    def indexed(x, n):
        return (
            x.at[n].get(mode=mode, fill_value=7),
            x.at[:, n, n].get(mode=mode, fill_value=7),
            x.at[..., n].add(x[..., :4], mode=mode),
            x.at[n[0], 1:3].set(1.0, mode=mode),
            jnp.take_along_axis(x, n[None, :, None], 2, mode=mode, fill_value=7 if mode == "fill" else None),
            jax.vmap(lambda each, at: jax.lax.dynamic_slice(each, (at, at), (2, 3)))(x, n[:3]),
            jax.lax.dynamic_update_slice(x, -x[:2, :2], n[:3]),
        )

    assert_same(indexed, n=np.int32(places))


@pytest.mark.parametrize(
    ("orders", "image", "taps", "padding"),
    [
        (("NHWC", "HWIO", "NHWC"), (2, 11, 9, 16), (3, 3, 16, 20), ((0, 0), (1, 1))),
        (("NCHW", "OIHW", "NWCH"), (1, 18, 8, 13), (16, 18, 3, 3), ((2, 1), (-1, 3))),
        (("CWHN", "IWOH", "HCNW"), (17, 10, 7, 3), (17, 3, 16, 3), ((1, 1), (0, 2))),
    ],
)
def test_a_wide_convolution_goes_by_winograd_at_any_size_padding_and_order(orders, image, taps, padding):
    rng = np.random.default_rng(1)
    image, taps = rng.standard_normal(image, np.float32), rng.standard_normal(taps, np.float32) / 12

    def convolved(x, n=None):
        return jax.lax.conv_general_dilated(x, taps, (1, 1), padding, dimension_numbers=orders)

    assert_same(convolved, image, tolerance=1e-4)
    graph = onnx.load_from_string(to_onnx(lambda given: {"y": convolved(given["x"])}, {"x": image})).graph
    assert "Conv" not in {node.op_type for node in graph.node}
    assert max(np.prod(each.dims) for each in graph.initializer) == taps.size


def test_what_has_no_translation_is_named():
    with pytest.raises(Unsupported, match="JAX's fft"):
        to_onnx(lambda given: {"y": jnp.fft.rfft(given["x"]).real}, {"x": X})


SMALL = Diffusion((8, 16), (1, 1), condition_width=16, steps=2)
MODELS = {
    "dit": toy.model,
    "multiverse": lambda: toy.model(toy.SPEC, toy.UPSAMPLER, toy.MULTIVERSE),
    "diamond": lambda: toy.model(toy.SPEC, PixelsConfig(), DiamondConfig(SMALL)),
}


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(each, marks=pytest.mark.slow) for each in ("race", "platformer", "doom-whamm"))]
)
def test_a_models_graph_draws_the_engines_frames(name):
    engine = toy.engine(MODELS[name](), kernels="none") if name in MODELS else wm.load(name, kernels="none")
    graphs, state = graphs_of(engine), engine.reset(seed=1)
    names = [each.name for each in onnx.load_from_string(graphs["step"]).graph.input]
    arrays = {f"state.{key}": np.array(each) for key, each in named_weights(state.rows).items()}
    assert {*arrays, "action"} == set(names)
    if "prompt" in graphs:
        changed = run(graphs["prompt"], arrays | {"number": np.int32(2)})
        arrays |= {key.replace("next.", "state."): each for key, each in changed.items()}
        state = engine.prompt(state, engine.interpreter.menu[2])
        np.testing.assert_allclose(run(graphs["suggest"], arrays)["action"], engine.suggest(state), atol=1e-4)
    action = np.tile(engine.spec.action(**{engine.spec.controls[0]: 1}), (1, engine.spec.players, 1))
    for _ in range(4):
        results, (state, frames) = run(graphs["step"], arrays | {"action": action}), engine.step(state, action)
        arrays = {key: results[key.replace("state.", "next.")] for key in arrays}
        assert np.abs(results["frames"] - np.asarray(frames)).max() <= 2
