"""Captions in a store, and prompts in play, on a lamp game whose green is set by words."""

import dataclasses
import signal
import sys
from urllib.parse import unquote

import numpy as np
import pytest
import simplejpeg
import toy
from chromium import CHROMIUM, Tab
from encoders import write_encoder
from guests import ROOM, Guest, scenario, serving
from playwright.sync_api import expect, sync_playwright

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.core.schedule import Schedule
from worldmodel.data.captions import steady_clips, with_caption_dropout
from worldmodel.engine.model import Model
from worldmodel.engine.placing import place
from worldmodel.layers.sentences import USUAL, SentenceEncoder
from worldmodel.play.visitor import FRAME_HEADER
from worldmodel.training.prompting import Captions, Prompting
from worldmodel.training.run import train

LINES = ["dark night", "bright day"]
REST = [toy.SPEC.action()] * 6


def episode(seed):
    """The light changes now and then, and in some episodes seldom."""
    frames, actions = (lamps := toy.episode(seed, 130)).frames, lamps.actions
    line = (seed + np.cumsum(np.random.default_rng(seed).random(129) < (0.2 if seed < 4 else 0.005))) % 2
    frames[..., 1] = 30 + 200 * np.append(line[0], line)[:, None, None, None]
    return wm.Episode(frames, actions, {"caption": "\n".join(LINES), "caption_line": line})


def is_day(frames):
    return np.asarray(frames)[..., 1].mean() > 130


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    prompting = Prompting(3, write_encoder(tmp_path_factory.mktemp("encoder"), 0))
    return dataclasses.replace(
        toy.RECIPE, prompting=prompting, dynamics_training=Schedule(500, 8, 2e-2, save_every=999)
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    wm.write_episodes(path := tmp_path_factory.mktemp("captioned") / "store", toy.SPEC, map(episode, range(16)))
    return wm.open_episodes(path)


@pytest.fixture(scope="module")
def run(recipe, store, tmp_path_factory):
    train(recipe, store, path := tmp_path_factory.mktemp("prompted") / "run", place(None))
    return path


@pytest.fixture(scope="module")
def engine(run):
    return wm.load(run)


@pytest.mark.slow
def test_words_change_the_world_and_with_none_it_stays(engine):
    world, seen = wm.Timeline(engine), []
    for text in ("bright day", None, " Dark  NIGHT", None, "day bright", "night dark"):
        world.prompt(text)
        seen.append(is_day([world.step(action) for action in REST][-1]))
    assert seen == [True, True, False, False, True, False]
    assert toy.lamps(world.step(toy.SPEC.action(red=1)))[0].tolist() == [True, False]
    world.rewind(10)
    assert is_day(world.step(REST[0]))


@pytest.mark.slow
@pytest.mark.parametrize("text", ["no night", "Stop the dark night", "dragons"])
def test_a_denial_or_what_is_like_no_caption_is_declined(engine, text):
    with pytest.raises(wm.UserError, match=r"Nothing was changed.*bright day; dark night"):
        engine.prompt(engine.reset(), text)


@pytest.mark.slow
def test_a_prompt_holds_under_another_layout(engine, run):
    other, state = wm.load(run, "data=2,seq=2,space=2"), engine.prompt(engine.reset(worlds=3), "bright day")
    assert is_day(toy.play(other, state, REST)[:, -1])
    assert not is_day(toy.play(other, other.prompt(other.reset(worlds=3), "dark night"), REST)[:, -1])


@pytest.mark.slow
def test_the_stored_prompts_need_no_encoder(run, monkeypatch, tmp_path):
    for encoder, message in (
        (write_encoder(tmp_path, 1), "not the sentence encoder"),
        (tmp_path.parent, "can't be had"),
    ):
        with pytest.raises(wm.UserError, match=message):
            wm.load(run, encoder=str(encoder)).interpreter.request("day")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    interpreter = wm.load(run).interpreter
    assert interpreter.menu == ("bright day", "dark night")
    assert "prompts extra" in interpreter.encoder.obstacle
    assert sorted(interpreter.request(line).numbers[1] for line in LINES) == pytest.approx([-0.25, 0.25], abs=1e-3)
    with pytest.raises(wm.UserError, match="prompts extra"):
        interpreter.request("day")


@pytest.mark.slow
@scenario
async def test_a_room_takes_prompts_and_plays_on_after_bad_ones(engine):
    async def sees_day():
        while not (frame := await player.receive()):
            pass
        await player.send("shown")
        return is_day(simplejpeg.decode_jpeg(frame[FRAME_HEADER.size :]))

    async with serving(of=engine) as client:
        player = await Guest.of(client)
        assert player.news["prompts"] == {
            "menu": ["bright day", "dark night"],
            "free_text": True,
            "known": "It knows worlds such as: bright day; dark night.",
        }
        await sees_day()
        seat = {"room": ROOM, "key": player.news["key"]}
        for text, cause in ((" ", "is empty"), ("a" * 201, "up to 200"), ("a" * 10**5, "up to 200")):
            answer = await client.post("/prompt", params=seat, data=text)
            assert answer.status == 400 and cause in await answer.text()
        assert (await client.post("/prompt", params=seat | {"key": "wrong"}, data="day")).status == 403
        for text, wanted in (("day bright", True), ("dark night", False), ("bright day", True)):
            answer = await client.post("/prompt", params=seat, data=text)
            assert (answer.status, unquote(answer.headers["Understood"])) == (204, f"the whole world: {text}")
            while await sees_day() != wanted:
                pass


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")
def test_typing_on_the_page_changes_the_world_and_presses_no_control(run, tmp_path):
    server = toy.start_command("serve", run, "--port", 0, cwd=tmp_path)
    try:
        url = next(line.split()[-1] for line in server.stdout if line.startswith("Play at"))
        with sync_playwright() as playwright:
            tab = Tab(playwright.chromium.launch(executable_path=CHROMIUM), url)
            for text, wanted in (("day bright", True), ("dark night", False)):
                tab.page.fill("#words", "")
                tab.page.type("#words", f"{text}\n")
                toy.wait_until(lambda wanted=wanted: is_day(tab.picture()[:12, :20]) == wanted, 60)
                expect(tab.page.locator("#reply")).to_have_text(f"Understood: the whole world: {text}")
            assert not any(np.any(controls) for controls in tab.inputs())
            tab.page.fill("#words", " ")
            tab.page.click("#say")
            expect(tab.page.locator("#reply")).to_contain_text("is empty")
            tab.wait_frames(2)
    finally:
        server.send_signal(signal.SIGINT)
        server.communicate(timeout=30)


@pytest.mark.slow
def test_a_run_keeps_its_prompts_through_resuming_and_fine_tuning(recipe, store, run, lamp_store, tmp_path):
    with pytest.raises(wm.UserError, match=r"begun with --prompting\.numbers 3"):
        train(dataclasses.replace(recipe, prompting=Prompting()), store, run, place(None))
    brief = dataclasses.replace(toy.RECIPE, codec_training=Schedule(), dynamics_training=Schedule(1, 8, 1e-6))
    train(brief, lamp_store, tmp_path, place(None), init=Model.open(run))
    tuned = wm.load(tmp_path)
    assert is_day(toy.play(tuned, tuned.prompt(tuned.reset(), "bright day"), REST)[:, -1])


@pytest.mark.slow
def test_a_new_prompt_is_never_left_to_extrapolation(run):
    engine = wm.load(run, extrapolate=1.0)
    state, skipped = engine.reset(), []
    for time in range(7):
        state, _ = engine.step(engine.prompt(state, "bright day") if time == 4 else state, REST[0])
        skipped.append(bool(state.skipped[0]))
    assert skipped[3:] == [True, False, False, True]


@pytest.mark.slow
def test_what_does_not_fit_a_models_prompts_is_refused_at_once(run, store, tmp_path):
    with pytest.raises(SystemExit, match="can't be had"):
        main(["serve", str(run), "--port", "0", "--encoder", str(tmp_path)])
    with pytest.raises(wm.UserError, match="reads 3 numbers"):
        Captions.of(store, Prompting(8), Model.open(run), toy.CODEC)


def test_a_menu_can_be_chosen_and_a_folder_is_kept_by_its_whole_path(recipe, store, monkeypatch):
    monkeypatch.chdir(recipe.prompting.encoder)
    captions = Captions.of(store, Prompting(3, ".", ("night  dark", "day")), None, toy.CODEC)
    assert (captions.config.encoder, captions.config.menu) == (recipe.prompting.encoder, ("night dark", "day"))
    first = captions.prompts.numbers(np.asarray(captions.prompts.menu[...]))[0]
    np.testing.assert_allclose(first, captions.numbers["dark night"], atol=0.02)


def test_a_model_is_judged_on_clips_whose_caption_stays(store):
    greens = steady_clips(store.reader, 60, 16)["frames"][:, 1:, ..., 1]
    assert greens.shape[:2] == (16, 59)
    assert not np.ptp(greens, axis=1).any()
    assert len(steady_clips(store.reader, 130, 40)["frames"]) == 40


def test_what_has_no_captions_or_prompts_says_so(recipe, lamp_store, tmp_path):
    with pytest.raises(wm.UserError, match="no 'caption'"):
        train(recipe, lamp_store, tmp_path, place(None))
    with pytest.raises(wm.UserError, match="takes no prompts"):
        toy.engine(toy.model()).prompt(None, "night")


@pytest.mark.parametrize("arrays", [{}, {"caption_line": np.full(9, 2)}, {"caption_line": np.zeros((9, 2))}])
def test_lines_that_fit_no_action_are_refused(arrays):
    with pytest.raises(wm.UserError, match="Episode 5 has 2 line"):
        with_caption_dropout(arrays, LINES, 9, 1, 5)


def test_a_caption_is_sometimes_withheld_but_never_just_after_a_change():
    said = np.arange(7000) // 70 % 2
    given = with_caption_dropout({"caption_line": said}, LINES, 7000, fps=10, episode=0).reshape(-1, 70)
    np.testing.assert_array_equal(given[1:, :20], said.reshape(-1, 70)[1:, :20])
    assert np.mean(given[:, 20:] == -1) == pytest.approx(0.3, abs=0.07)
    assert np.all((given.ravel() == said) | (given.ravel() == -1))


@pytest.mark.slow
def test_minilm_gives_its_published_embedding():
    try:
        encoder = SentenceEncoder(USUAL)
    except wm.UserError as error:
        if "huggingface_hub" not in type(error.__cause__.__cause__).__module__:
            raise
        pytest.skip(str(error))
    # As sentence-transformers prints it.
    np.testing.assert_allclose(
        encoder(["This is an example sentence"])[0, :4], [0.0677, 0.0635, 0.0487, 0.0793], atol=1e-3
    )
