import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from flax import nnx

import worldmodel as wm
from parallel.axis import Axis
from parallel.mesh import BY_DATA, WHOLE
from parallel.sequence import Seq
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.codec import LatentShape
from worldmodel.core.schedule import Schedule
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.placing import place
from worldmodel.engine.program import Program
from worldmodel.models.tokens.reading import corrupt_tokens, in_order
from worldmodel.models.tokens.sampling import sample
from worldmodel.models.wham.buckets import Buckets
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig, least_certain
from worldmodel.training.finetuning import for_finetuning, inherited, on_codec
from worldmodel.training.preset import Preset
from worldmodel.training.preset_file import find_preset
from worldmodel.training.run import train

SPEC = wm.Spec(10, 7, 2, 10, ["a", wm.Control.stick("b")])
LATENT, FRAMES = LatentShape((2, 3, 2, 2), levels=5), 7
SIZES = dict(layers=2, width=32, heads=4, kv_heads=2, window=2, reach=1, code_width=8, clip_frames=4, temperature=1.0)
WHAM, WHAMM = WHAMConfig(**SIZES), WHAMMConfig(**SIZES)
CODEC = TokeniserConfig(4, 16, 1, 1, 1, channels=2, codes=8, levels=5)
RNG, KEYS = np.random.default_rng(0), jax.random.split(jax.random.key(0), 2)
CLIP, ACTIONS = RNG.integers(0, 5, (2, FRAMES, *LATENT.shape), np.int32), RNG.random((2, FRAMES - 1, 2, 2), np.float32)


@functools.cache
def family(config):
    return toy.shaken(config.build(SPEC, LATENT, nnx.Rngs(0)))


def on_chips(layout, function, model, *per_world):
    mesh = place(layout)
    specs = (BY_DATA,) * len(per_world), BY_DATA
    return jax.jit(mesh.shard_map(functools.partial(function, model, mesh.seq), *specs))(*per_world)


def in_one_pass(model, seq, clip, actions):
    """Each frame's logits, whole."""
    if model.config == WHAM:
        return seq.gather(model.logits(clip, actions, seq)[0], 2, model.network.length)[:, :, 4:]
    return seq.gather(model.over_clip(clip[:, :-1], actions, seq)[0].logits, 2, model.network.tokens)


def played(model, seq, clip, actions, keys):
    """The clip that follows three of these frames, and the logits of each new frame."""

    def one_frame(state, action):
        if model.config == WHAM:
            state, logits = model.decoded(state, action, keys, seq)
            return state, (state.previous, logits)
        pair, previous = jnp.stack([state.previous_action, action], axis=1), in_order(state.previous)
        draft, _ = model.network.draft(previous[:, None], pair[:, None], state.frame[:, None], state.cache, seq)
        state, latent = model.advance(state, action, keys, seq, 3)
        return state, (latent, seq.gather(draft.logits, 2, model.network.tokens)[:, 0])

    start = model.begin(clip[:, :3], actions[:, :2], keys, seq, 1)
    latents, logits = jax.lax.scan(one_frame, start, actions[:, 2:].swapaxes(0, 1))[1]
    return jnp.concatenate([clip[:, :3], latents.swapaxes(0, 1)], axis=1), logits.swapaxes(0, 1)


@functools.cache
def alone(config):
    return jax.jit(functools.partial(in_one_pass, family(config), Seq()))


@pytest.mark.parametrize("config", [WHAM, WHAMM])
@pytest.mark.parametrize("layout", ["seq=2", "data=2,seq=3", "seq=5,attention=ring", "seq=4,ring=2"])
@pytest.mark.slow
def test_cached_and_sharded_logits_equal_one_pass_on_one_device(config, layout):
    # Two chips split the heads, and three gather the keys. The ring of three slots wraps.
    def both(model, seq, clip, actions, keys):
        clip, logits = played(model, seq, clip, actions, keys)
        return clip, logits, in_one_pass(model, seq, clip, actions)

    clip, cached, sharded = on_chips(layout, both, family(config), CLIP, ACTIONS, KEYS)
    expected = alone(config)(np.asarray(clip), ACTIONS)
    np.testing.assert_allclose(sharded, expected, atol=2e-4)
    np.testing.assert_allclose(cached, expected[:, 2:], atol=2e-4)
    assert np.ptp(expected) > 1 and np.diff(clip[:, 3:], axis=1).any()


def test_a_lone_tokens_cached_logits_equal_one_pass():
    model = toy.shaken(WHAMM.build(SPEC, LatentShape((1, 1, 1, 2), levels=5), nnx.Rngs(0)))
    clip, logits = on_chips(None, played, model, CLIP[:, :, :1, :1, :1], ACTIONS, KEYS)
    np.testing.assert_allclose(
        logits, on_chips("seq=2", in_one_pass, model, np.asarray(clip), ACTIONS)[:, 2:], atol=1e-4
    )


@pytest.mark.parametrize("config", [WHAM, WHAMM])
@pytest.mark.parametrize("token", [0, 5, 11])
def test_no_token_sees_the_future(config, token):
    def first_change(clip, actions):
        changed = np.abs(alone(config)(clip, actions) - alone(config)(CLIP, ACTIONS)).max(axis=(3, 4)) > 0
        assert not changed[1].any()
        return np.flatnonzero(changed[0])[0]

    clip, actions = CLIP.copy(), ACTIONS.copy()
    in_order(clip)[0, 2, token] = (in_order(clip)[0, 2, token] + 1) % 5
    actions[0, 3, 1, 0] = 1 - actions[0, 3, 1, 0]
    # Logits are for the frames from 1 on, and a frame has 12 tokens.
    assert first_change(clip, ACTIONS) == (12 + token + 1 if config == WHAM else 24)
    assert first_change(CLIP, actions) == 36


def test_wear_shows_no_later_token():
    numbered = np.arange(8 * LATENT.size).reshape(8, *LATENT.shape)
    changes = corrupt_tokens(numbered, KEYS[0], 1.0) - numbered
    assert changes.min() < 0 == changes.max()


def test_a_preset_adapts_to_a_token_model_or_its_codec():
    model = Model(
        ModelConfig(SPEC, CODEC, WHAM), {"codec": CODEC.build(SPEC, nnx.Rngs(0)), "dynamics": family(WHAM)}, None, {}
    )
    tuned = for_finetuning(find_preset("doom"), model.config)
    assert (tuned.dynamics, tuned.distillation.steps, tuned.predictor_training.steps) == (WHAM, 0, 0)
    other = on_codec(find_preset("doom-whamm-courtyard"), model.config.codec)
    assert (other.codec, other.codec_training.steps, other.dynamics) == (CODEC, 0, WHAMMConfig())
    assert list(inherited(model.with_codec_alone(), ModelConfig(SPEC, CODEC, WHAMM), other)) == ["codec"]


def test_an_actions_token_sees_only_the_controls_before_it():
    model = family(WHAM)
    logits = jax.jit(lambda actions: model.logits(CLIP, actions, Seq())[1][0, :, :4])
    actions = ACTIONS.copy()
    actions[0, 3, 1, 0] = 1 - actions[0, 3, 1, 0]
    assert np.flatnonzero(np.abs(logits(actions) - logits(ACTIONS)).max(axis=-1))[0] == 3 * 4 + 3


@pytest.mark.parametrize("config", [WHAM, WHAMM])
@pytest.mark.slow
def test_the_uncached_path_draws_the_same_frame(config):
    model, steps, given = family(config), config.sampling_steps, (CLIP[:, :3], ACTIONS[:, :2])

    @jax.jit
    def both(action):
        cached = model.advance(model.begin(*given, KEYS, Seq(), steps), action, KEYS, Seq(), steps)[1]
        return cached, model.advance_uncached(*given, action, KEYS, steps)

    np.testing.assert_array_equal(*both(ACTIONS[:, 2]))


@pytest.mark.parametrize("config", [WHAM, WHAMM, dataclasses.replace(WHAMM, own_output_share=0.0)])
@pytest.mark.slow
def test_the_chips_shares_add_up_to_one_devices_loss(config):
    def loss(model, seq, *given):
        return seq.sum(model.loss(*given, seq)["loss"])[None]

    one, many = (
        on_chips(layout, loss, family(config), CLIP[:, :3], ACTIONS[:, :2], KEYS) for layout in (None, "seq=5")
    )
    np.testing.assert_allclose(many, one, rtol=1e-5)


@pytest.mark.parametrize(
    ("temperature", "top_p", "shares"),
    [
        (1, 1, [0.1, 0.4, 0.2, 0.3]),
        (0.5, 1, np.array([1, 16, 4, 9]) / 30),
        (0, 1, [0, 1, 0, 0]),
        (1, 0.65, [0, 4 / 7, 0, 3 / 7]),
        (1, 0.01, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(temperature, top_p, shares):
    logits = np.tile(np.log([0.1, 0.4, 0.2, 0.3]), (1000, 1))
    drawn = np.bincount(sample(logits, np.arange(1000) / 1000, temperature, top_p), minlength=4)
    np.testing.assert_allclose(drawn / 1000, shares, atol=2e-3)
    assert not drawn[np.equal(shares, 0)].any()


@pytest.mark.slow
def test_with_no_refiner_a_frame_is_its_draft_and_the_loss_is_the_drafts():
    model = family(dataclasses.replace(WHAMM, refiner_layers=0, temperature=0.0, wear=0.0, own_output_share=0.0))
    logits = in_one_pass(model, Seq(), CLIP, ACTIONS)
    drawn = model.advance_uncached(CLIP[:, :-1], ACTIONS[:, :-1], ACTIONS[:, -1], KEYS, steps=3)
    np.testing.assert_array_equal(in_order(drawn), logits[:, -1].argmax(axis=-1))
    chances = np.take_along_axis(jax.nn.log_softmax(logits), in_order(CLIP[:, 1:])[..., None], axis=-1)
    np.testing.assert_allclose(model.loss(CLIP, ACTIONS, KEYS, Seq())["loss"], -chances.mean(), rtol=1e-5)
    assert not hasattr(model.network, "refiner")


@pytest.mark.slow
def test_each_round_redraws_fewer_tokens_and_those_that_were_kept_stay(monkeypatch):
    model, shown = family(WHAMM), []

    def refine(self, draft, digits, seq):
        """Round n is sure of the value n, and the surer the later the token."""
        shown.append(np.asarray(digits[0, 0, :, 0]))
        logits = (9 + np.arange(12) / 4)[:, None, None] * (np.arange(5) == len(shown))
        return jnp.broadcast_to(logits, draft.logits.shape)

    monkeypatch.setattr(type(model.network), "refine", refine)
    draft, _ = model.over_clip(CLIP[:, :1], ACTIONS[:, :1], Seq())
    draft = draft._replace(logits=jnp.zeros_like(draft.logits))
    # cos(π/8), cos(π/4) and cos(3π/8) of 12 are 12, 9 and 5.
    assert model.finished(draft, KEYS, Seq(), 4)[0, 0, :, 0].tolist() == [3] * 5 + [2] * 4 + [1] * 3
    assert [each.tolist() for each in shown] == [[-1] * 12, [-1] * 9 + [1] * 3, [-1] * 5 + [2] * 4 + [1] * 3]


def test_exactly_the_least_certain_are_redrawn():
    assert least_certain(jnp.array([3, 1, np.inf, 1, 1, 0]), 3).tolist() == [0, 1, 0, 1, 0, 1]


def test_each_kind_of_control_has_buckets_that_keep_its_rest_and_its_ends():
    controls = [
        "fire",
        wm.Control.stick("x"),
        wm.Control("dx", "movement", -80, 40),
        wm.Control("gun", "choice", 1, 4, 2),
    ]
    spec = wm.Spec(8, 8, 1, 10, controls)
    buckets, actions = Buckets(spec), np.float32([spec.action(), [1, -1, -80, 1], [0, 1, 40, 4]])[:, None]
    assert buckets.exists.sum(axis=1).tolist() == [2, 11, 11, 4]
    np.testing.assert_allclose(buckets.actions(buckets.tokens(actions)), actions, rtol=1e-6)


@pytest.mark.parametrize("quantiser", ["vq", "fsq"])
def test_a_codec_gives_the_same_tokens_and_picture_in_strips(quantiser):
    codec = toy.shaken(dataclasses.replace(CODEC, quantiser=quantiser).build(SPEC, nnx.Rngs(0)))
    frame, mesh = RNG.integers(0, 256, SPEC.frame_shape, np.uint8), place("space=2")

    def round_trip(frame, space):
        return (tokens := codec.encode(frame, space)), toy.decoded(codec, tokens, space).astype(int)

    tokens, picture = jax.jit(functools.partial(round_trip, space=Axis()))(frame)
    in_strips = jax.jit(mesh.shard_map(functools.partial(round_trip, space=mesh.space), (WHOLE,), WHOLE))(frame)
    assert (tokens.shape, tokens.dtype) == (codec.latent.shape, codec.latent.dtype)
    assert 0 <= tokens.min() < tokens.max() < codec.latent.levels
    assert (in_strips[0] == tokens).all() and np.abs(in_strips[1] - picture).max() <= 1


@pytest.mark.parametrize(("config", "quantiser"), [(WHAM, "vq"), (WHAMM, "fsq")])
@pytest.mark.slow
def test_it_learns_the_lamps_and_wham_their_players_habit(config, quantiser, tmp_path):
    def episode(seed):
        """The blue button is always the red one's opposite."""
        lit = toy.episode(seed, 70)
        lit.actions[..., 1], lit.frames[1:, ..., 2] = 1 - lit.actions[..., 0], 260 - lit.frames[1:, ..., 0].astype(int)
        return lit

    wm.write_episodes(tmp_path / "store", toy.SPEC, map(episode, range(4)))
    small = dataclasses.replace(config, layers=1, window=0, clip_frames=3, wear=0.0)
    codec, schedule = dataclasses.replace(CODEC, quantiser=quantiser), Schedule(150, 4, 2e-2)
    train(Preset(codec, schedule, small, schedule), wm.open_episodes(tmp_path / "store"), tmp_path / "run", place(None))
    engine, actions = wm.load(tmp_path / "run", "data=2,seq=2,space=2", temperature=0), episode(9).actions[:12]
    state = engine.reset(episode(8).frames[None, 1:2], worlds=31)
    if config == WHAM:
        red, blue = np.asarray(engine.suggest(state))[:, 0].T
        assert 0.2 < red.mean() < 0.8 and (red != blue).mean() > 0.9
    else:
        with pytest.raises(wm.UserError, match="predicts no actions"):
            engine.suggest(state)
    assert (toy.lamps(toy.play(engine, state, actions)) == actions).all()


@pytest.mark.parametrize(
    ("codec", "dynamics", "options", "message"),
    [
        (CODEC, toy.DIT, {}, "takes numbers"),
        (toy.CODEC, WHAMM, {}, "takes tokens"),
        (toy.CODEC, toy.DIT, {"temperature": 1}, "for token models"),
        (CODEC, WHAM, {"temperature": -1}, "from 0 up"),
        (CODEC, WHAM, {"top_p": 0}, "above 0"),
        (CODEC, WHAMM, {"extrapolate": 1}, "are tokens"),
    ],
)
def test_what_does_not_fit_is_named(codec, dynamics, options, message):
    with pytest.raises(wm.UserError, match=message):
        Program(ModelConfig(SPEC, codec, dynamics), place(None), Options(**options))


@pytest.mark.parametrize("config", [WHAM, WHAMM, toy.DIT])
def test_a_clip_must_hold_an_action_before_the_last(config):
    with pytest.raises(wm.UserError, match="at least 3"):
        dataclasses.replace(config, window=0, clip_frames=2)
