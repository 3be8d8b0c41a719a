"""One codec for several looks, on a lamp game that is also painted in two others."""

import dataclasses

import jax
import numpy as np
import pytest
import toy
from encoders import write_encoder

import worldmodel as wm
from parallel.axis import Axis
from worldmodel.cli import main
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.schedule import Painting, Schedule
from worldmodel.data.sequences import SequenceReader
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.engine.placing import place
from worldmodel.engine.weights_file import digest_of
from worldmodel.heads.prompts import StylePrompts
from worldmodel.recipes.race.recolouring import RecolouredConfig
from worldmodel.training.prompting import Prompting
from worldmodel.training.run import train

RECIPE = dataclasses.replace(
    toy.RECIPE, painting=Painting(400, 8, 1e-2, save_every=999, looks=3), dynamics_training=Schedule(2, 4)
)


def episode(seed, **changes):
    """Look 1 is greener, and look 2 greener still and dim."""
    lamps, look = toy.episode(seed, 40), np.random.default_rng(seed).permutation(10).repeat(4) % 3
    frames = lamps.frames // np.array([1, 1, 2], np.uint8)[look, None, None, None, None]
    frames[..., 1] = 30 + 100 * look[:, None, None, None]
    extras = {"look": look, "plain": lamps.frames, "caption": "day\nbright\ndark night", "caption_line": look[1:]}
    extras |= changes
    return wm.Episode(frames, lamps.actions, {name: extra for name, extra in extras.items() if extra is not None})


def with_prompts(encoder, **changes):
    predicting = {"predictor": toy.PREDICTOR, "predictor_training": Schedule(1, 4)}
    return dataclasses.replace(RECIPE, prompting=Prompting(32, encoder), **predicting, **changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("looks")
    wm.write_episodes(folder / "store", toy.SPEC, map(episode, range(4)))
    recipe = with_prompts(write_encoder(tmp_path_factory.mktemp("encoder"), 0))
    train(recipe, wm.open_episodes(folder / "store"), folder / "run", place(None))
    return folder / "run"


@pytest.mark.slow
def test_a_look_changes_the_picture_and_leaves_the_scene_alone(run):
    codec, unseen = jax.tree.map(jax.numpy.asarray, Model.open(run).codec), episode(9)
    latents = jax.vmap(lambda frame: codec.encode(frame, Axis()))(unseen.frames)
    np.testing.assert_array_equal(latents[:, 0, 0, 0, -3:].argmax(axis=-1), unseen.extras["look"])
    drawn = jax.vmap(lambda latent: toy.decoded(codec, latent, Axis()))
    assert np.abs(drawn(latents) - unseen.frames.astype(int)).mean(axis=(1, 2, 3, 4)).max() < 15
    in_look_0 = drawn(latents.at[..., -3:].set(np.array([3.0, 0, 0])))
    np.testing.assert_array_equal(toy.lamps(in_look_0), toy.lamps(unseen.extras["plain"]))

    stored, lit = SequenceReader(run / "latents").read(0)["latents"], toy.lamps(episode(0).extras["plain"])
    same_scene = stored[(lit == lit[1]).all(axis=(1, 2))]
    assert np.ptp(same_scene[..., :-3], axis=0).max() < 1e-3 < np.ptp(same_scene[..., -3:], axis=0).min()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"layout": "seq=2,space=2", "extrapolate": 1.0}])
def test_a_prompt_picks_a_look_at_once_and_with_none_it_stays(run, options):
    unseen, engine = episode(9), wm.load(run, **options)
    state, greens = engine.reset(unseen.frames[None, unseen.extras["look"] == 1][:, :1]), []
    for text in (None, "night dark", None, "day", "bright"):
        state = engine.prompt(state, text)
        for _ in range(4):
            state, frames = engine.step(state, toy.SPEC.action())
            greens.append(round((float(np.mean(frames[..., 1])) - 30) / 100))
    assert greens == np.repeat([1, 2, 2, 0, 1], 4).tolist()


@pytest.mark.slow
def test_traits_can_be_given_to_a_trained_model_and_need_no_captions(run, tmp_path):
    prompting = Prompting(traits=("light: day | bright | night, dark",))
    wm.write_episodes(tmp_path / "store", toy.SPEC, (episode(n, caption=None, caption_line=None) for n in range(4)))
    recipe = dataclasses.replace(RECIPE, codec_training=Schedule(), painting=Painting(looks=3))
    recipe, store = dataclasses.replace(recipe, prompting=prompting), wm.open_episodes(tmp_path / "store")
    # The second time, the run is finished, and only its words change.
    for each in (dataclasses.replace(recipe, prompting=Prompting(traits=("hour: one | two | three",))), recipe):
        train(each, store, tmp_path / "run", place(None), init=Model.open(run))
    world = wm.Timeline(wm.load(tmp_path / "run", "data=2"))
    for text, said, green in (("dark", "light: night", 230), ("not night", "light: not night", 30)):
        assert world.prompt(text) == said
        assert world.step(toy.SPEC.action())[..., 1].mean() == pytest.approx(green, abs=20)


def test_a_look_is_told_from_what_its_captions_share_and_one_without_any_is_never_picked():
    rng, shown = np.random.default_rng(0), np.tile([0, 1, 3], 100)
    embeddings = (0.3 * np.eye(8)[shown] + rng.normal(0, [0.01] * 4 + [0.3] * 4, (300, 8))).astype(np.float32)
    prompts = StylePrompts.fitted(embeddings[:150], shown[:150], 4, embeddings[:1])
    np.testing.assert_array_equal(prompts.numbers(embeddings[150:]), np.eye(4)[shown[150:]])
    assert not prompts.numbers(rng.normal(size=(99, 8)).astype(np.float32))[:, 2].any()


@pytest.mark.slow
def test_a_finished_painter_stays_as_it_is_on_a_resume(run):
    before = Model.open(run)
    longer = with_prompts(
        before.config.heads["prompts"].encoder, painting=dataclasses.replace(RECIPE.painting, steps=500)
    )
    train(longer, wm.open_episodes(run.parent / "store"), run, place(None))
    assert digest_of(Model.open(run).parts) == digest_of(before.parts)


@pytest.mark.slow
def test_fine_tuning_on_a_store_with_one_look_keeps_them_all(run, lamp_store, tmp_path):
    flags = "--steps 1 --distillation.steps 0 --predictor-training.steps 0 --guesser-training.steps 0"
    main(f"train tiny --init {run} --data {lamp_store.path} --out {tmp_path}/run {flags}".split())
    with pytest.raises(SystemExit, match="a codec with looks"):
        main(f"train tiny --init {run} --data {lamp_store.path} --out {tmp_path}/b --codec-training.steps 1".split())
    before, after = Model.open(run), Model.open(tmp_path / "run")
    assert after.config.codec == RecolouredConfig(toy.CODEC, 3)
    for part in ("codec", "prompts"):
        assert digest_of(after.parts[part]) == digest_of(before.parts[part])


@pytest.mark.slow
def test_chips_that_share_the_rows_paint_the_same_picture():
    model, start = toy.model(codec=RecolouredConfig(toy.CODEC, 3)), episode(0).frames[None, :2]
    one, five = (
        toy.play(engine, engine.reset(start), [toy.SPEC.action(red=1)] * 2)
        for engine in (toy.engine(model), toy.engine(model, "space=5"))
    )
    assert np.abs(one - five).max() <= 2 < one.std()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"plain": None}, "needs the extras 'look', a number, and 'plain'"),
        ({"plain": np.zeros((40, 1, 6, 10, 3), np.uint8)}, "the same views in look 0"),
        ({"look": None}, "needs the extras"),
        ({"look": np.full(40, 3)}, "has look 3.*below --painting.looks, now 3"),
    ],
)
def test_a_store_that_cannot_teach_looks_is_refused_before_any_training(changes, cause, tmp_path):
    wm.write_episodes(tmp_path / "store", toy.SPEC, [episode(0, **changes)])
    with pytest.raises(wm.UserError, match=cause):
        train(RECIPE, wm.open_episodes(tmp_path / "store"), tmp_path / "run", place(None))
    assert not (tmp_path / "run").exists()


def test_tokens_have_no_room_for_a_look():
    with pytest.raises(wm.UserError, match="this codec makes tokens"):
        ModelConfig(toy.SPEC, RecolouredConfig(TokeniserConfig(4), 3), toy.DIT).abstract()
