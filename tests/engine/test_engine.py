import gc
import json
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from etils import epath
from flax import nnx

import worldmodel as wm
from worldmodel.engine.model import BUNDLED, Model

RED, BLUE = toy.SPEC.action(red=1), toy.SPEC.action(blue=1)


@pytest.fixture(scope="module")
def model():
    return toy.model()


@pytest.fixture(scope="module")
def engine(model):
    return toy.engine(model)


@pytest.mark.slow
def test_a_step_gives_uint8_frames_and_consumes_its_state(engine):
    state = engine.reset(worlds=2)
    _, frames = engine.step(state, RED)
    assert (frames.dtype, frames.shape) == (np.uint8, (2, 1, 12, 20, 3))
    assert all(array.is_deleted() for array in jax.tree.leaves(state))


def test_the_seed_settles_the_frames(engine):
    first, again, other = (toy.play(engine, engine.reset(worlds=2, seed=seed), [RED] * 3) for seed in (5, 5, 6))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    assert (first[0] != first[1]).any()


def test_worlds_do_not_affect_each_other(engine):
    same, mixed = (toy.play(engine, engine.reset(worlds=2), [[[RED], [other]]] * 4) for other in (RED, BLUE))
    np.testing.assert_array_equal(same[0], mixed[0])
    assert (same[1] != mixed[1]).any()


def test_a_copied_state_plays_on_alike(engine):
    state, _ = engine.step(engine.reset(worlds=2), RED)
    copy = jax.tree.map(jnp.copy, state)
    np.testing.assert_array_equal(toy.play(engine, state, [BLUE] * 3), toy.play(engine, copy, [BLUE] * 3))


@pytest.mark.parametrize("time", [1, 2, 40])
def test_any_length_of_context_works_and_the_last_frame_counts(engine, time):
    episode = toy.episode(0, time)
    frames = np.stack([episode.frames, episode.frames])
    frames[1, -1] = 255
    played = toy.play(engine, engine.reset(frames, episode.actions), [RED])
    alike = toy.play(engine, engine.reset(episode.frames[None], episode.actions[None], worlds=2), [RED])
    np.testing.assert_array_equal(played[0], alike[0])
    assert (played[1] != alike[1]).any()


def test_it_runs_inside_a_callers_scan(engine):
    actions = np.stack([RED, BLUE, RED])
    _, frames = jax.jit(lambda state: jax.lax.scan(engine.step, state, actions))(engine.reset(worlds=2))
    assert np.abs(frames.swapaxes(0, 1) - toy.play(engine, engine.reset(worlds=2), actions)).max() <= 1


@pytest.mark.parametrize(("layout", "extrapolate"), [(None, 0), ("data=2,seq=2,space=2", 0.5)])
@pytest.mark.slow
def test_one_compile_no_stray_transfer_and_no_growth(model, layout, extrapolate):
    program = toy.program(model, layout, extrapolate=extrapolate)
    engine, held = wm.Engine(model, program), []
    state = engine.reset()
    with jax.transfer_guard("disallow"):
        for frame in range(5001 if layout is None else 51):
            state, picture = engine.step(state, [RED, [BLUE], 0, RED.astype(np.float64)][frame % 4])
            jax.device_get(picture)
            if frame in (10, 50, 5000):
                gc.collect()
                held.append(sum(array.nbytes for array in jax.live_arrays()))
    engine.step(engine.reset(toy.episode(0, 5).frames[None], seed=9), jnp.asarray(RED))
    assert program._step._alone._cache_size() == 1
    assert held[-1] <= held[0]


@pytest.mark.parametrize(("wild", "meant"), [(np.nan, 0), (np.inf, 1), (1e30, 1), (255, 1), (-255, 0)])
def test_a_wild_number_on_a_device_does_no_harm(engine, wild, meant):
    clip = toy.episode(0, 2).frames[None]
    given, wanted = (jnp.array([value, 0.0]) for value in (wild, meant))
    played = [toy.play(engine, engine.reset(clip, action), [action, BLUE]) for action in (given, wanted)]
    np.testing.assert_array_equal(*played)


def test_a_bundled_name_that_is_also_a_run_here_is_told_of_both(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "race").mkdir()
    assert Model.open("race").config.spec.players == 2
    toy.model().save(epath.Path("race/model"))
    with pytest.raises(wm.UserError, match=r"both a bundled model and a folder here. Give \./race") as refusal:
        wm.load("race")
    assert Model.open("./race").config.spec == toy.SPEC
    assert Model.open(str(refusal.value).split(" or ")[1].split(" for the")[0]).config.spec.players == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.step(e.reset(worlds=2), np.zeros(3)), r"broadcast to \[2, 1, 2\]"),
        (lambda e: e.step(e.reset(worlds=2), {"red": 1}), r"spec\.action"),
        (lambda e: e.step(e.reset(worlds=2), [np.nan, 0]), "finite"),
        (lambda e: e.step(e.reset(), [255, 0]), "'red' goes from 0 to 1, not to 255"),
        (lambda e: e.step(e.reset(), [0, -1e30]), "'blue' goes from 0 to 1"),
        (lambda e: e.step(e.reset(), 1), "one for each control"),
        (lambda e: e.step(e.reset(worlds=2), jnp.ones((2, 1, 1))), "one for each control"),
        (lambda e: e.step(e.reset(), [[1], [0, 1]]), "not an array of one shape"),
        (lambda e: e.step(e.step(e.reset(), RED), RED), "A state is what reset returns"),
        (lambda e: wm.load("doom").step(e.reset(), np.zeros(8)), "of another model"),
        (
            lambda e: toy.engine(toy.model(wm.Spec(12, 16, 1, 30, ("red", "blue")))).step(e.reset(), RED),
            "another model",
        ),
        (lambda e: wm.rollout(e, e.reset(), None, lambda *_: jnp.int32(1), jax.random.key(0), 2), "like indices"),
        (lambda e: wm.rollout(e, e.reset(worlds=2), None, lambda *_: jnp.arange(2), jax.random.key(0), 2), "indices"),
        (lambda e: wm.load("doom", layout=4), "A layout is text"),
        (lambda e: wm.load(None), "A model is a bundled name or a folder"),
        (lambda e: wm.create(["tiny"]), "no preset called"),
        (lambda e: wm.create("tiny", seed="one"), "seed must be"),
        (lambda e: wm.Timeline("doom"), "what load or create returns"),
        (lambda e: e.reset(np.zeros((1, 1, 12, 20, 3), np.uint8)), "frames must be uint8"),
        (lambda e: e.reset(np.zeros((1, 0, 1, 12, 20, 3), np.uint8)), "time from 1 up"),
        (lambda e: e.reset(np.zeros((1, 3, 1, 12, 20, 3), np.uint8), np.zeros((1, 3, 1, 2))), r"\[1, 2, 1, 2\]"),
        (lambda e: e.reset(np.zeros((2, 1, 1, 12, 20, 3), np.uint8), worlds=3), "holds 2 worlds"),
        (lambda e: e.reset(worlds=0), "worlds must be"),
        (lambda e: wm.load("doom", steps=0), "steps must be"),
        (lambda e: wm.load("doom", precision="float16"), "float32 or bfloat16"),
        (lambda e: wm.load("doom", extrapolate=1.5), "extrapolate must be .* from 0 to 1"),
        (lambda e: wm.load("doom", extrapolator="cubic"), "learned or linear"),
        (lambda e: wm.load("doom", extrapolator="linear"), "Give that a share too"),
        (lambda e: wm.load("doom", speculate=2), "no option 'speculate'"),
        (lambda e: toy.engine(toy.model(), extrapolate=1, extrapolator="learned"), "learned needs a predictor"),
        (lambda e: wm.load("dom"), r"no model at dom.*\(doom, doom-wham, doom-whamm, platformer, race\)"),
        (lambda e: wm.create("huge"), "no preset called 'huge'"),
    ],
)
def test_mistakes_are_explained(engine, call, message):
    with pytest.raises(wm.UserError, match=message):
        call(engine)


@pytest.mark.parametrize(("precision", "size", "levels"), [("bfloat16", 0.52, 2), ("int8", 0.3, 3)])
@pytest.mark.slow
def test_fewer_bits_round_the_frames_and_no_more(doom, precision, size, levels):
    narrow, actions = wm.load("doom", precision=precision), [doom.spec.action(forward=1, left=1)] * 2
    errors = np.abs(toy.play(narrow, narrow.reset(), actions) - toy.play(doom, doom.reset(), actions))
    assert 0 < errors.mean() < levels
    narrow_bytes, wide_bytes = (sum(w.nbytes for w in jax.tree.leaves(each._weights)) for each in (narrow, doom))
    assert narrow_bytes <= size * wide_bytes


@pytest.mark.slow
def test_int8_multiplies_in_integers_under_any_layout(model):
    one, many = (toy.program(model, each, precision="int8", steps=1) for each in (None, "seq=2,weights=sharded"))
    assert (
        len(re.findall(r"dot_general.*xi8>.*xi8>.*xi32>", one.traced(1)["step"].lower().as_text()))
        == 4 * toy.DIT.layers
    )
    first, second = (toy.play(each, each.reset(), [RED]) for each in (wm.Engine(model, one), wm.Engine(model, many)))
    assert np.abs(first - second).mean() < 1


@pytest.mark.slow
def test_create_gives_seeded_random_weights():
    engines = [wm.create("tiny", seed=seed, steps=1) for seed in (0, 1)]
    first, second = (toy.play(engine, engine.reset(), [engine.spec.action()]) for engine in engines)
    assert first.shape == (1, 1, 1, 96, 128, 3)
    assert (first != second).any()


def test_saved_weights_come_back(model, tmp_path):
    toy.model(dynamics=toy.DiTConfig(1, 16, 2, 1, flow_after=0)).save(epath.Path(tmp_path))
    model.save(epath.Path(tmp_path))
    opened = Model.open(tmp_path)
    assert opened.config == model.config
    assert sorted(each.suffix for each in tmp_path.iterdir()) == [".json", ".md", ".safetensors"]
    for (_, before), (_, after) in zip(*(nnx.to_flat_state(nnx.state(m.parts)) for m in (model, opened)), strict=True):
        kept_as = np.float32 if isinstance(before, wm.Buffer) else np.float16
        np.testing.assert_array_equal(after[...], np.asarray(before[...], kept_as))


def flip_a_bit(folder):
    (file,) = folder.glob("*.safetensors")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def edit_header(**changes):
    def edit(folder):
        header = json.loads((folder / "model.json").read_text())
        (folder / "model.json").write_text(json.dumps(header | {"dynamics": header["dynamics"] | changes}))

    return edit


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: next(folder.glob("*.safetensors")).unlink(),
        lambda folder: (folder / "model.json").write_text("{"),
        edit_header(layers=5),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage):
    damage(shutil.copytree(BUNDLED / "doom", tmp_path / "model"))
    with pytest.raises(wm.UserError, match=r"is damaged.*Restore it"):
        wm.load(tmp_path)


@pytest.mark.parametrize("layout", [None, "seq=2,space=2", "seq=1+space=1"])
def test_a_consumed_state_is_refused(model, layout):
    engine = toy.engine(model, layout, steps=1)
    state = engine.reset()
    engine.step(state, toy.SPEC.action())
    with pytest.raises(wm.UserError, match="stepped already"):
        engine.step(state, toy.SPEC.action())


def test_an_action_that_is_changed_in_place_is_not_taken_for_the_last_one():
    engine, action = toy.engine(toy.model()), toy.SPEC.action(red=1).copy()
    state, _ = engine.step(engine.reset(), action)
    action[:] = toy.SPEC.action(blue=1)
    changed = engine.step(jax.tree.map(jnp.copy, state), action)[1]
    held = engine.step(jax.tree.map(jnp.copy, state), toy.SPEC.action(red=1))[1]
    assert np.array_equal(changed, engine.step(state, jnp.asarray(action))[1]) and not np.array_equal(changed, held)
