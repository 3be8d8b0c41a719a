import dataclasses
import functools
import re

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.kernels.attention import attend, attend_where, room_for
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.kernels.convolution import convolved
from worldmodel.kernels.gathered_attention import gathered_attention
from worldmodel.kernels.norm_silu import norm_silu
from worldmodel.kernels.op import OPS
from worldmodel.kernels.partial_attention import partial_attention
from worldmodel.kernels.qk_rotary import qk_rotary
from worldmodel.kernels.regroup import regroup
from worldmodel.kernels.residual_block import residual_block
from worldmodel.kernels.residual_norm import residual_norm
from worldmodel.kernels.split_keys import best_parts, merged
from worldmodel.kernels.upsample_conv import upsample_conv
from worldmodel.kernels.upsample_moments import upsample_moments


def backend_for(platform, kernels="all"):
    """On the accelerator if it is there, and otherwise in the interpreter."""
    return dataclasses.replace(Backend.on(platform, kernels), interpret=platform != jax.default_backend())


def every_backend(cases):
    """Each case with its reference, and with each kernel that takes its shapes."""
    for operation, by_hand, shapes, dtype in cases:
        recording = Backend()
        jax.eval_shape(on(recording, operation), *(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))
        (case,) = recording.choices
        for kernel in (None, *filter(case.suits, case.op.kernels)):
            name = f"{case.op.name}:{kernel.backend if kernel else 'reference'}"
            backend = backend_for(kernel.platforms[0], name) if kernel else Backend(jax.default_backend())
            label = f"{name}-{dtype.__name__}-{shapes[:2][-1]}"
            yield pytest.param(operation, by_hand, shapes, dtype, backend, id=label)


def unit(values):
    return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-6)


def by_hand_residual_norm(stream, update, modulation):
    total = stream + modulation[..., :1, :] * update
    return total, unit(total) * (1 + modulation[..., 1:2, :]) + modulation[..., 2:, :]


def by_hand_norm_silu(features, scale, shift):
    normed = unit(features) * scale + shift
    return normed / (1 + np.exp(-normed))


def by_hand_qk_rotary(projected, cosine, sine, gain):
    heads = projected.reshape(*projected.shape[:2], -1, 4, len(gain)).transpose(0, 2, 3, 1, 4)

    def turned(heads):
        first, second = np.split(heads, 2, axis=-1)
        product = (first + 1j * second) * (cosine + 1j * sine)[:, None, None]
        return np.concatenate([product.real, product.imag], axis=-1)

    return turned(unit(heads[:, :, :2]) * gain), turned(unit(heads))[:, :, 2], heads[:, :, 3]


def by_hand_convolution(with_halo, weights):
    padded = np.pad(with_halo, ((0, 0), (0, 0), (1, 1), (0, 0)))
    return np.einsum("vrciyx,yxio->vrco", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), weights)


def by_hand_residual_block(above, strip, below, inside, weights, mix, vectors):
    entering = by_hand_norm_silu(np.concatenate([above, strip, below], axis=1), *vectors[:2]) * inside[:, None, None]
    inner = by_hand_norm_silu(by_hand_convolution(entering, weights) + vectors[2], *vectors[3:5])
    return strip + inner @ mix / 16 + vectors[5]


def gentle_residual_block(above, strip, below, inside, weights, mix, vectors):
    return residual_block(above, strip, below, inside, weights, mix / 16, vectors)


def by_hand_upsample_conv(above, strip, below, weights, vectors):
    doubled = np.concatenate([above, strip, below], axis=1).repeat(2, axis=1).repeat(2, axis=2)[:, 1:-1]
    return by_hand_norm_silu(by_hand_convolution(doubled, weights) + vectors[0], *vectors[1:])


def by_hand_upsample_moments(above, strip, below, weights, vectors):
    doubled = np.concatenate([above, strip, below], axis=1).repeat(2, axis=1).repeat(2, axis=2)[:, 1:-1]
    result = by_hand_convolution(doubled, weights / 32) + vectors[0]
    return result, np.stack([(result[:, :-2] ** power).mean(axis=(1, 2)) for power in (1, 2)], axis=1)


def with_a_row_of_padding(above, strip, below, weights, vectors):
    _, rows, columns, _ = strip.shape
    inside = (jnp.arange(rows) < rows - 1).astype(jnp.float32)
    result, moments = upsample_moments(above, strip, below, inside, weights / 32, vectors[0])
    return result, (moments / (4 * (rows - 1) * columns)).astype(result.dtype)


def by_hand_regroup(parts):
    joined = np.concatenate([*parts, np.zeros((parts.shape[1], 1024))], axis=1)
    return np.stack(np.split(joined[:, :768], 3, axis=1))


def in_three(parts):
    return regroup(parts, 3, 256)


def by_hand_attend(queries, keys, values):
    weights = np.exp(queries @ keys.mT / 8) * (np.arange(keys.shape[2]) < np.array([200, 600])[:, None, None, None])
    return weights @ values / weights.sum(-1, keepdims=True)


def attend_to_some(queries, keys, values):
    return attend(queries / 8, keys, values, jnp.array([200, 600]))


def by_hand_attend_to_most(queries, keys, values):
    weights = np.exp(queries @ keys[:, :, :500].mT / 8)
    return weights @ values[:, :, :500] / weights.sum(-1, keepdims=True)


def attend_to_most(queries, keys, values):
    return attend(queries / 8, keys, values, jnp.array([500]))


IN_ORDER = np.tri(71, 143, 72, bool)


def by_hand_attend_in_order(queries, keys, values):
    weights = np.exp(queries @ keys.mT / 8) * IN_ORDER
    return weights @ values / weights.sum(-1, keepdims=True)


def attend_in_order(queries, keys, values):
    return attend_where(queries / 8, keys, values, jnp.asarray(IN_ORDER))


SLOTS_SEEN = np.array([[True, False, True], [False, False, False]])


def by_hand_attend_to_gathered(queries, past_keys, past_values, *gathered):
    mixed = []
    for world, is_seen in enumerate(SLOTS_SEEN):
        keys, values = (
            np.concatenate([*past[world].swapaxes(0, 1)[is_seen], np.concatenate(fresh[:, world], 1)[:, :21]], axis=1)
            for past, fresh in zip((past_keys, past_values), gathered, strict=True)
        )
        weights = np.exp(queries[world] @ keys.mT / 8)
        mixed.append(weights @ values / weights.sum(-1, keepdims=True))
    return np.stack(mixed)


def attend_to_gathered(queries, *keys_and_values):
    return gathered_attention(queries / 8, *keys_and_values, jnp.asarray(SLOTS_SEEN))


LENGTHS = np.array([[300, 0, 120], [0, 0, 7]])


def by_hand_attend_to_parts(queries, keys, values):
    is_seen = (np.arange(keys.shape[3]) < LENGTHS[..., None]).reshape(2, 1, 1, -1)
    keys, values = (each.reshape(2, 2, -1, 64) for each in (keys, values))
    weights = np.exp(queries @ keys.mT / 8) * is_seen
    return weights @ values / weights.sum(-1, keepdims=True)


def attend_to_parts(queries, keys, values):
    """In two calls that are merged, of which the first has no keys at all for one frame."""
    halves = (jnp.asarray(LENGTHS * is_its) for is_its in ([1, 1, 0], [0, 0, 1]))
    return merged([partial_attention(queries / 8, keys, values, each) for each in halves])


def gentle_convolution(with_halo, weights, bias):
    return convolved(with_halo, weights / 32, bias)


def by_hand_gentle_convolution(with_halo, weights, bias):
    return by_hand_convolution(with_halo, weights / 32) + bias


def upsample_shapes(views, rows, columns, inputs, outputs):
    halo = (views, 1, columns, inputs)
    return [halo, (views, rows, columns, inputs), halo, (3, 3, inputs, outputs), (3, outputs)]


def block_shapes(views, rows, columns, channels):
    *image, weights, _ = upsample_shapes(views, rows, columns, channels, channels)
    return [*image, (rows + 2,), weights, (channels, channels), (6, channels)]


in_pairs = functools.partial(qk_rotary, group=2)
SMALL = [
    (residual_norm, by_hand_residual_norm, [(2, 1, 5, 24), (2, 1, 5, 24), (2, 1, 3, 24)]),
    (norm_silu, by_hand_norm_silu, [(1, 3, 5, 7), (7,), (7,)]),
    (in_pairs, by_hand_qk_rotary, [(2, 5, 3 * 4 * 12), (2, 5, 6), (2, 5, 6), (12,)]),
    (upsample_conv, by_hand_upsample_conv, upsample_shapes(2, 1, 16, 5, 7)),
    (gentle_residual_block, by_hand_residual_block, block_shapes(2, 1, 16, 128)),
    (in_three, by_hand_regroup, [(2, 5, 400)]),
]
# More than a block, and not a multiple of it.
LARGE = [
    (residual_norm, by_hand_residual_norm, [(2, 75, 1920), (2, 75, 1920), (2, 3, 1920)]),
    (norm_silu, by_hand_norm_silu, [(1, 23, 90, 80), (80,), (80,)]),
    (in_pairs, by_hand_qk_rotary, [(1, 169, 2 * 4 * 64), (1, 169, 32), (1, 169, 32), (64,)]),
    (upsample_conv, by_hand_upsample_conv, upsample_shapes(1, 3, 45, 80, 144)),
    (gentle_residual_block, by_hand_residual_block, block_shapes(1, 3, 21, 128)),
    (in_three, by_hand_regroup, [(5, 400, 64)]),
]
# Odd counts, which cuDNN needs padded.
ATTENTION = [
    (attend_to_some, by_hand_attend, [(2, 2, 71, 64), (2, 2, 601, 64), (2, 2, 601, 64)]),
    (attend_in_order, by_hand_attend_in_order, [(2, 2, 71, 64), (2, 2, 143, 64), (2, 2, 143, 64)]),
    (attend_to_parts, by_hand_attend_to_parts, [(2, 2, 71, 64), *[(2, 2, 3, 301, 64)] * 2]),
]
LONE_FRAME = attend_to_most, by_hand_attend_to_most, [(1, 3, 256, 16), (1, 3, 520, 16), (1, 3, 520, 16)]
# Of eight devices' shares of 21 tokens, the last is all padding.
GATHERED = (
    attend_to_gathered,
    by_hand_attend_to_gathered,
    [(2, 2, 3, 64), *[(2, 2, 3, 21, 64)] * 2, *[(8, 2, 2, 3, 64)] * 2],
)
# Whole tiles of Winograd's, and each part of one.
CONVOLUTIONS = [
    (gentle_convolution, by_hand_gentle_convolution, [(2, rows + 2, 5, 64), (3, 3, 64, 70), (70,)])
    for rows in (1, 6, 7, 8)
] + [
    # Bands that overlap, and few outputs.
    (gentle_convolution, by_hand_gentle_convolution, [(1, 25, 510, 64), (3, 3, 64, 64), (64,)]),
    (gentle_convolution, by_hand_gentle_convolution, [(2, 7, 5, 32), (3, 3, 32, 3), (3,)]),
]
MOMENTS = [
    (with_a_row_of_padding, by_hand_upsample_moments, upsample_shapes(*sides))
    for sides in ((2, 2, 16, 5, 7), (1, 3, 45, 80, 144))
]


def operands_for(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape), dtype) for shape in shapes]


def on(backend, operation):
    def run(*operands):
        with use_backend(dataclasses.replace(backend, precision=jnp.result_type(*jax.tree.leaves(operands)).name)):
            return operation(*operands)

    return run


@pytest.mark.parametrize(
    ("operation", "by_hand", "shapes", "dtype", "backend"),
    [
        *every_backend(
            (*case, jnp.float32) for case in (*SMALL, *LARGE, *ATTENTION, LONE_FRAME, *CONVOLUTIONS, *MOMENTS)
        ),
        *every_backend((*case, jnp.bfloat16) for case in (*LARGE, *ATTENTION, GATHERED, MOMENTS[1])),
    ],
)
def test_values(operation, by_hand, shapes, dtype, backend):
    operands, tolerance = operands_for(shapes, dtype), 2e-5 if dtype == jnp.float32 else 3e-2
    expected = by_hand(*(np.asarray(operand, np.float64) for operand in operands))
    results = jax.jit(on(backend, operation))(*operands)
    assert bool(backend.kernels) == bool(backend.required)
    for got, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(np.asarray(got, np.float64), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), [*SMALL, *ATTENTION, MOMENTS[0]])
@pytest.mark.slow
def test_the_kernels_gradient_matches_finite_differences(operation, by_hand, shapes):
    def total(results, sine):
        return sum(sine(result).sum() for result in jax.tree.leaves(results))

    operands = operands_for(shapes)
    gradient_of = jax.grad(lambda operands: total(operation(*operands), jnp.sin))
    for index, gradient in enumerate(jax.jit(on(backend_for("gpu"), gradient_of))(operands)):
        direction = np.random.default_rng(index).standard_normal(gradient.shape)
        sides = []
        for nudge in (1e-6, -1e-6):
            nudged = [np.asarray(operand, np.float64) for operand in operands]
            nudged[index] += nudge * direction
            sides.append(total(by_hand(*nudged), np.sin))
        assert np.sum(gradient * direction) == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-3, abs=1e-3)


def fetched_bytes(jaxpr):
    """Walks a TPU kernel's grid as its pipeline does, moving a block whenever its index changes."""
    for equation in jaxpr.eqns:
        if equation.primitive.name != "pallas_call":
            yield from (
                moved for inner in jax.extend.core.jaxprs_in_params(equation.params) for moved in fetched_bytes(inner)
            )
            continue
        grid = equation.params["grid_mapping"]
        for block in grid.block_mappings:
            index_at, array, last = jax.extend.core.jaxpr_as_fun(block.index_map_jaxpr), block.array_aval, None
            sides = np.array([getattr(side, "block_size", 1) for side in block.block_shape])
            for step in np.ndindex(grid.grid):
                index = [int(each) for each in index_at(*np.int32(step))]
                if index != last:
                    yield np.minimum(sides, array.shape - sides * index).prod() * array.dtype.itemsize
                last = index


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), LARGE)
def test_a_kernel_declares_the_bytes_that_its_blocks_move(operation, by_hand, shapes):
    operands = operands_for(shapes)
    traced = jax.make_jaxpr(on(Backend.on("tpu", "all"), operation))(*operands)
    (declared,) = re.findall(r"bytes_accessed=(\d+)", str(traced))
    assert int(declared) == sum(fetched_bytes(traced.jaxpr)) == sum(4 * a.size for a in (*operands, *traced.out_avals))


def test_the_bytes_of_each_rows_moments_are_declared_too():
    operation, _, shapes = MOMENTS[1]
    traced = jax.make_jaxpr(on(Backend.on("tpu", "all"), operation))(*operands_for(shapes))
    assert re.findall(r"bytes_accessed=(\d+)", str(traced)) == [str(sum(fetched_bytes(traced.jaxpr)))]


@pytest.mark.parametrize("name", ["tpu", "gpu", "cpu"])
@pytest.mark.slow
def test_the_sharded_step_gives_the_same_frames_through_the_kernels(name):
    # Three latent rows, so that on two chips the doubling crosses a halo and meets padding.
    model = toy.model(codec=AutoencoderConfig(4, 2, (8, 8), (8, 128), encoder_blocks=0, decoder_blocks=1))
    layout, actions = (
        "seq=2,space=2,attention=all-to-all" if jax.device_count() > 1 else None,
        [toy.SPEC.action(red=1)] * 2,
    )
    plain, fused = (
        toy.engine(model, where, steps=1, precision="float32", backend=each)
        for where, each in ((None, Backend(jax.default_backend())), (layout, backend_for(name)))
    )
    start = plain.reset()
    expected = toy.play(plain, jax.tree.map(jnp.copy, start), actions)
    assert np.abs(toy.play(fused, start, actions) - expected).max() <= 1


@pytest.mark.parametrize("length", [1, 1025, 2050, 3075])
def test_attention_over_split_keys_is_the_references(length):
    backend = dataclasses.replace(backend_for("gpu", "attention:cudnn_split"), cores=132)
    queries, *others = operands_for([(1, 2, 71, 64), (1, 2, 3075, 64), (1, 2, 3075, 64)], jnp.bfloat16)
    # Sharp, so that the parts' weights differ widely.
    operands = queries / 2, *others, jnp.array([length])
    got, wanted = (np.float32(jax.jit(on(each, attend))(*operands)) for each in (backend, Backend()))
    assert backend.kernels
    np.testing.assert_allclose(got, wanted, atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "parts"),
    [(30, 1350, 6750, 2), (4, 1352, 6750, 3), (24, 1350, 6750, 1), (480, 1350, 6750, 1), (4, 128, 2000, 1)],
)
def test_keys_are_split_only_to_fill_idle_cores(heads, queries, keys, parts):
    with use_backend(Backend("gpu", cores=132)):
        assert best_parts(heads, queries, keys) == parts


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs several devices, and attention in float32")
def test_attending_during_the_all_gather_gives_the_same_frames(monkeypatch):
    monkeypatch.setitem(vars(OPS["gathered_attention"].kernels[0]), "suits", lambda *operands: True)
    model = toy.model(dynamics=dataclasses.replace(toy.DIT, time_every=1))
    backend = backend_for("gpu", "gathered_attention:cudnn")
    plain, overlapped = toy.engine(model), toy.engine(model, "seq=4,attention=gather", backend=backend)
    # Twice round the cache's three slots.
    actions = [toy.SPEC.action(red=step % 2) for step in range(7)]
    expected, got = (toy.play(engine, engine.reset(worlds=2), actions) for engine in (plain, overlapped))
    assert backend.kernels == ("gathered_attention",) and np.abs(got - expected).max() <= 1


def test_the_cache_needs_no_more_padding_for_a_kernel():
    assert all(keys <= room_for(keys) == room_for(room_for(keys)) < 1.25 * keys for keys in range(1, 40_000, 7))


@pytest.mark.parametrize(
    ("platform", "kernels", "message"),
    [("tpu", "attention,norm", "no kernel 'norm'.*norm_silu"), ("cpu", "regroup", "no kernel .regroup. for a cpu")],
)
def test_a_wrong_choice_of_kernels_is_explained(platform, kernels, message):
    with pytest.raises(wm.UserError, match=message):
        Backend.on(platform, kernels)


def test_the_tpus_attention_has_the_references_gradient():
    operands = operands_for([(2, 1, 70, 64), (2, 1, 600, 64), (2, 1, 600, 64)])
    gradient_of = jax.grad(lambda operands: jnp.sin(attend_to_some(*operands)).sum())
    ours, expected = (jax.jit(on(backend_for("tpu", kernels), gradient_of))(operands) for kernels in ("all", "none"))
    for gradient, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=2e-5)


def test_a_cpus_convolution_has_jaxs_own_gradient():
    operands = operands_for([(2, 5, 4, 3), (3, 3, 3, 6), (6,)])
    gradient_of = jax.grad(lambda operands: jnp.sin(convolved(*operands)).sum())
    ours, expected = (jax.jit(on(Backend(platform), gradient_of))(operands) for platform in ("cpu", "gpu"))
    for gradient, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=1e-4)


@pytest.mark.parametrize(("operation", "by_hand", "shapes"), ATTENTION)
def test_cudnns_attention_has_the_references_gradient(operation, by_hand, shapes):
    operands = operands_for(shapes, jnp.bfloat16)
    gradient_of = jax.grad(lambda operands: jnp.sin(operation(*operands).astype(jnp.float32)).sum())
    ours, expected = (jax.jit(on(backend_for("gpu", kernels), gradient_of))(operands) for kernels in ("all", "none"))
    for gradient, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(np.float32(gradient), np.float32(wanted), rtol=5e-2, atol=5e-2)


@pytest.mark.parametrize("name", ["attention", "masked_attention"])
def test_attention_in_less_memory_is_the_reference(name):
    op, seen = OPS[name], np.zeros(3) if name == "attention" else np.random.default_rng(0).standard_normal((5, 9))
    for operands in op.examples(*operands_for([(3, 2, 5, 8), (3, 2, 9, 8), (3, 2, 9, 8)]), seen):
        np.testing.assert_allclose(op.in_parts(*operands), op.reference(*operands), atol=1e-5)


def test_gathered_attention_in_less_memory_is_the_reference():
    op = OPS["gathered_attention"]
    for *operands, is_seen in op.examples(*operands_for(GATHERED[2]), SLOTS_SEEN):
        np.testing.assert_allclose(op.in_parts(*operands, is_seen > 0), op.reference(*operands, is_seen > 0), atol=1e-5)
