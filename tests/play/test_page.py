"""The bundled model and a recorded game, served by the real commands and played in a real Chromium."""

import os
import re
import signal

import av
import numpy as np
import pytest
import toy
import toy_games
from chromium import CHROMIUM, Tab, picture_of
from playwright.sync_api import expect

import worldmodel as wm

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH, or its path in CHROMIUM")
ABOVE_ZERO = re.compile(r"^[\d.]*[1-9][\d.]*$")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    process = toy.start_command("serve", "--port", 0, "--layout", "seq=2,space=2", cwd=tmp_path_factory.mktemp("cwd"))
    try:
        yield next(line.split()[-1] for line in process.stdout if line.startswith("Play at"))
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]


@pytest.fixture
def open_tab(browser, url):
    tabs = []
    yield lambda **options: tabs.append(Tab(browser, url, **options)) or tabs[-1]
    for tab in tabs:
        tab.page.close()
        assert not tab.errors


@pytest.mark.slow
def test_it_binds_to_loopback(url):
    assert url.startswith("http://127.0.0.1:")


@pytest.mark.slow
def test_keys_play_one_tabs_world_and_not_the_others(open_tab):
    played, watched = open_tab(), open_tab()
    before = [tab.picture() for tab in (played, watched)]
    played.page.keyboard.down("ArrowLeft")
    expect(played.page.locator("[data-control=left]")).to_have_class("held")
    played.wait_frames(12)
    played.page.keyboard.up("ArrowLeft")
    assert played.inputs() == [{"left": 1}, {}]
    assert np.abs(played.picture() - before[0]).mean() > 15
    assert np.abs(watched.picture() - before[1]).mean() < 1
    for meter in ("#fps", "#latency", "#step"):
        expect(played.page.locator(meter)).to_have_text(ABOVE_ZERO)


def test_the_extrapolation_switch(open_tab):
    page = open_tab().page
    page.click("#more")
    expect(page.locator("#skipped")).to_have_text("0")
    page.click("#extrapolate")
    expect(page.locator("#extrapolate")).to_be_checked()
    expect(page.locator("#skipped")).to_have_text(re.compile(r"^[5-7]\d$"))
    page.keyboard.press("8")
    expect(page.locator("#skipped")).to_have_text("0")


def test_the_speculation_switch(open_tab):
    tab = open_tab()
    page, meter = tab.page, tab.page.locator("#guessed")
    expect(meter).to_have_text("0")
    page.click("#more")
    page.click("#speculate")
    expect(page.locator("#speculate")).to_be_checked()

    def guesses_during_a_pause():
        """A busy machine has no time to guess in between two frames."""
        tab.wait_frames(2)
        page.keyboard.press("p")
        page.wait_for_timeout(500)
        page.keyboard.press("p")
        page.wait_for_timeout(500)
        return ABOVE_ZERO.match(meter.inner_text())

    toy.wait_until(guesses_during_a_pause, 60)
    page.keyboard.press("9")
    expect(meter).to_have_text("0")
    assert [message["speculate"] for message in tab.sent if message["type"] == "switches"] == [True, False]


def test_losing_focus_lets_go_of_every_key(open_tab):
    tab = open_tab()
    tab.page.keyboard.down("w")
    tab.page.keyboard.down("f")
    tab.page.evaluate("dispatchEvent(new Event('blur'))")
    assert tab.inputs() == [{"forward": 1}, {"forward": 1, "fire": 1}, {}]


def test_pause_and_reset(open_tab):
    tab = open_tab()
    # The meter reads 0.0 before the first frames too.
    expect(tab.page.locator("#fps")).to_have_text(ABOVE_ZERO)
    tab.page.keyboard.press("p")
    expect(tab.page.locator("#notice")).to_have_text("Paused")
    expect(tab.page.locator("#fps")).to_have_text("0.0")
    before = tab.picture()
    tab.page.click("#reset")
    expect(tab.page.locator("#notice")).to_be_hidden()
    # The old world may play on for a few frames, until the room's turn comes.
    toy.wait_until(lambda: np.abs(tab.picture() - before).mean() > 15, 60)
    # Space jumps. It doesn't press the button that was clicked last.
    tab.page.keyboard.press("Space")
    assert tab.inputs() == [{"jump": 1}, {}]
    assert [message["type"] for message in tab.sent].count("reset") == 1


def test_a_quest_is_shown_as_text_and_only_if_the_server_has_them(open_tab):
    page = open_tab().page
    expect(page.locator("#quest")).to_be_hidden()
    quest = {"state": "open", "text": "<b>Jump</b>", "value": 3, "progress": 0.5, "seconds": 9, "points": 20}
    page.evaluate("async (quest) => (await import('./page/quest.js')).showQuest(quest)", quest)
    expect(page.locator("#quest")).to_be_visible()
    expect(page.locator("#goal")).to_have_text("<b>Jump</b> now 3 · 9 s · 20 points")


def test_touch_on_a_phone(open_tab):
    tab = open_tab(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 780})
    tab.page.tap("[data-control=fire]")
    assert tab.inputs() == [{"fire": 1}, {}]
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_a_phone_on_its_side_has_the_prompts_in_the_drawer(open_tab):
    page = open_tab(has_touch=True, is_mobile=True, viewport={"width": 780, "height": 390}).page
    page.tap("#more")
    page.fill("#drawer #words", "ammo 5")
    page.tap("#say")
    expect(page.locator("#reply")).to_be_in_viewport(ratio=1)
    expect(page.locator("#variables li").first).to_have_text("ammo5")
    page.set_viewport_size({"width": 390, "height": 780})
    expect(page.locator("#below #words")).to_be_visible()


def test_a_gamepad(open_tab):
    tab = open_tab(script="window.pad = {axes: [0, 0, 0, 0], buttons: []}; navigator.getGamepads = () => [null, pad]")
    tab.page.evaluate("pad.axes = [0.1, -0.9, 0.8, 0]; pad.buttons[7] = {pressed: true}")
    expect(tab.page.locator(".held")).to_have_count(3)
    assert tab.inputs() == [{"forward": 1, "right": 1, "fire": 1}]


@pytest.fixture
def desk(browser, tmp_path):
    """A game with keys, a mouse, a stick and choices, played for `record --human`."""
    arguments = ["record", "gym:toy_games:Endless-v0", tmp_path / "store", "--human", "--port", 0]
    process = toy.start_command(*arguments, cwd=os.path.dirname(toy_games.__file__))
    try:
        url = next(line.split()[-1] for line in process.stdout if line.startswith("Play at"))
        tab = Tab(browser, url, viewport={"width": 700, "height": 500})
        yield tab, process
        tab.page.close()
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_a_person_is_recorded_with_keys_of_their_own_and_a_mouse(desk, tmp_path):
    tab, process = desk
    page, odd_name = tab.page, toy_games.KEYS[-1]
    assert page.locator("img").count() == 0
    # The game has P, R and 8, so they are not the page's.
    for key in ("p", "r", "8", "ArrowLeft", "3", "1"):
        page.keyboard.press(key)
    pressed = [{"p": 1}, {"r": 1}, {"8": 1}, {"lean": -1}, {"hotbar": 2}]
    assert [each for each in tab.inputs() if each] == pressed
    assert "reset" not in [message["type"] for message in tab.sent]

    page.click("#more")
    page.click("#change")
    page.locator("#rows label", has_text=odd_name).locator("button").click()
    page.keyboard.press("w")
    page.click("#done")
    page.reload()
    tab.wait_frames(2)
    tab.sent.clear()
    page.keyboard.press("w")
    page.keyboard.press("j")
    assert tab.inputs() == [{odd_name: 1}, {}, {"w": 1}, {}]

    page.mouse.move(350, 200)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("body")).to_have_class(re.compile("locked"))
    assert not any("mouse_left" in each for each in tab.inputs())
    for pixels in (30, 45):
        page.dispatch_event("#screen", "pointermove", {"movementX": pixels})
    page.mouse.down(button="right")
    tab.wait_frames(2)
    page.evaluate("document.exitPointerLock()")
    expect(page.locator("[data-control=mouse_right]")).not_to_have_class("held")
    tab.wait_frames(5)
    assert not tab.errors

    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (0, "")
    store = wm.open_episodes(tmp_path / "store")
    for episode in store:
        shown = toy_games.shown(episode)[1:, 1 : 1 + len(store.spec.controls)]
        np.testing.assert_array_equal(shown, episode.actions[:, 0])
    totals = dict(zip(store.spec.controls, sum(episode.actions[:, 0].sum(axis=0) for episode in store), strict=True))
    assert all(totals[name] >= 1 for name in ("p", "r", "8", "w", odd_name, "mouse_right"))
    # Its range is 1, which 50 pixels cover.
    assert totals["mouse_dx"] == pytest.approx(75 / 50)


def test_any_controls_get_keys_of_their_own(open_tab):
    page = open_tab().page

    def keys(*controls):
        script = "async (c) => (await import('./page/bindings.js')).bindingsFor(c).map((b) => b.motion ?? b.keys[0])"
        return page.evaluate(script, wm.Spec(8, 8, 1, 10, controls).to_json()["controls"])

    stick, mouse = wm.Control.stick, wm.Control("mouse_dx", "movement", -9, 9)
    assert keys(stick("steering"), wm.Control("gas", "stick"), "brake") == ["KeyA", "KeyD", "KeyW", "KeyS"]
    labels = "async (c) => (await import('./page/bindings.js')).bindingsFor(c).map((b) => b.label)"
    controls = wm.Spec(8, 8, 1, 10, [stick("steer"), stick("gas"), "left"]).to_json()["controls"]
    assert page.evaluate(labels, controls) == ["steer left", "steer right", "gas \u2212", "gas +", "left"]
    buttons = "async (c) => (await import('./page/bindings.js')).bindingsFor(c).map((b) => b.buttons)"
    controls = wm.Spec(8, 8, 1, 10, ["pad_up", "pad_x", "right_trigger"]).to_json()["controls"]
    assert page.evaluate(buttons, controls) == [[12], [2], [7]]
    assert keys("left", "right", "fire") == ["KeyA", "KeyD", "Space"]
    assert keys(mouse, "attack", "Jump", "left_shift", "full_stop") == [
        "x",
        "x",
        "Mouse0",
        "Space",
        "ShiftLeft",
        "Period",
    ]
    assert keys(wm.Control("action", "choice", 0, 1)) == ["Space"]
    assert keys(wm.Control("action", "choice", 0, 3)) == ["Digit1", "Digit2", "Digit3"]
    many = keys(
        *map(stick, ["one", "two", "三"]), wm.Control("action", "choice", 0, 17), *(f"thing {n}" for n in range(20))
    )
    assert len(set(many) - {None}) == len(many) == 6 + 17 + 20


def test_two_on_one_keyboard_get_keys_of_their_own(browser, url):
    script = "async (c) => (await import('./bindings.js')).sharedBindings(c).map((b) => b.keys.join())"
    with browser.new_page() as page:
        page.goto(url + "page/names.js")
        keys = page.evaluate(script, wm.Spec(8, 8, 2, 10, ["forward", "left", "fire"]).to_json()["controls"])
    assert keys == ["KeyW", "KeyA", "Space", "ArrowUp", "ArrowLeft", "Enter"]


@pytest.mark.slow
def test_a_picture_is_refused_pasted_and_rewound_and_a_branch_opens(open_tab):
    tab = open_tab()
    page, start = tab.page, tab.picture()

    def send(button, content):
        page.click("#edit")
        page.set_input_files("#picture", {"name": "a.png", "mimeType": "image/png", "buffer": content})
        page.click(button)

    send("#start-from", b"<b>no picture</b>")
    expect(page.locator("#notice")).to_contain_text("not a picture")
    assert "400" in tab.errors.pop()
    tab.wait_frames(2)

    page.keyboard.press("p")
    send("#paste", toy.png(np.full((30, 30, 3), 255, np.uint8)))
    box = page.locator("canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 4, box["y"] + box["height"] / 2)
    toy.wait_until(lambda: tab.picture()[40:56, 24:40].mean() > 230, 60)
    assert np.abs(tab.picture() - start)[:, 64:].mean() < 6

    page.click("#edit")
    page.fill("#back", "30")
    with page.context.expect_page() as opened:
        page.click("#branch")
    opened.value.wait_for_selector("#screen[data-frame]")
    assert "from" not in opened.value.url
    opened.value.close()
    page.click("#edit")
    page.click("#go-back")
    toy.wait_until(lambda: np.abs(tab.picture() - start).mean() < 1, 60)


def turned(tab):
    tab.page.keyboard.down("ArrowLeft")
    tab.wait_frames(15)
    tab.page.keyboard.up("ArrowLeft")

    def has_stopped():
        """A page that fell behind skips frame numbers, so counting them isn't enough."""
        before = tab.picture()
        tab.wait_frames(5)
        return np.abs(tab.picture() - before).mean() < 1

    toy.wait_until(has_stopped, 60)
    return tab.picture()


def reload(page):
    page.reload()
    page.wait_for_selector("#screen[data-frame]", timeout=20_000)


@pytest.mark.slow
def test_a_reload_keeps_the_world_and_its_past_and_so_does_a_branch(open_tab):
    tab = open_tab()
    page, start = tab.page, tab.picture()
    later, frame = turned(tab), tab.frame()
    assert np.abs(later - start).mean() > 15
    reload(page)
    assert tab.frame() >= frame
    assert np.abs(tab.picture() - later).mean() < 3

    page.click("#edit")
    page.fill("#back", "0")
    with page.context.expect_page() as opened:
        page.click("#branch")
    opened.value.wait_for_selector("#screen[data-frame]")
    reload(opened.value)
    expect(opened.value.locator("#notice")).to_be_hidden()
    assert np.abs(picture_of(opened.value) - picture_of(page)).mean() < 15 < np.abs(picture_of(page) - start).mean()
    opened.value.close()

    page.click("#edit")
    page.fill("#back", "30")
    page.click("#go-back")
    toy.wait_until(lambda: np.abs(tab.picture() - start).mean() < 3, 60)


def test_nothing_that_was_clicked_keeps_the_keys(open_tab):
    tab = open_tab()
    for control in ("#help", "#rewind", "#more", "#strips", "#menu summary"):
        tab.page.click(control)
        tab.sent.clear()
        for key in ("Space", "w"):
            tab.page.keyboard.press(key)
        assert tab.inputs() == [{"jump": 1}, {}, {"forward": 1}, {}], control
        assert {message["type"] for message in tab.sent} <= {"input", "shown"}
        expect(tab.page.locator("details[open]")).to_have_count(0)


def test_a_thumb_slides_from_one_key_to_the_next(open_tab):
    tab = open_tab(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 780})
    tools = tab.page.context.new_cdp_session(tab.page)
    for kind, control in (("touchStart", "left"), ("touchMove", "back"), ("touchMove", "right")):
        box = tab.page.locator(f"[data-control={control}]").bounding_box()
        tools.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": box["x"] + 30, "y": box["y"] + 30}]}
        )
        expect(tab.page.locator(".held")).to_have_attribute("data-control", control)
    tools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert tab.inputs() == [{"left": 1}, {"back": 1}, {"right": 1}, {}]


@pytest.mark.slow
def test_the_page_tells_the_goal_the_variables_and_the_devices_and_leads_to_the_marks(open_tab):
    tab = open_tab()
    page = tab.page
    expect(page.locator("#intro")).to_contain_text("barrels")
    expect(page.locator("#variables li").first).to_have_text("ammo15")
    page.keyboard.press("f")
    expect(page.locator("#intro")).to_be_hidden()
    expect(page.locator("#variables li").first).to_have_text("ammo14")

    page.click("#more")
    page.click("#strips")
    expect(page.locator(".strip")).to_have_text([re.compile("space=2.*rows 0 to 47"), "device 1: rows 48 to 95"])
    page.click("#mark")
    expect(page.locator("#notice")).to_contain_text("Marked")
    with page.context.expect_page() as opened:
        page.click("#gallery")
    opened.value.wait_for_function("document.querySelector('img')?.naturalWidth > 0")
    opened.value.close()


@pytest.mark.slow
def test_full_screen_and_a_video_of_what_was_played(open_tab):
    tab = open_tab()
    last = turned(tab)
    tab.page.keyboard.press("p")
    with tab.page.expect_download(timeout=60_000) as download:
        tab.page.click("#video")
    with av.open(download.value.path()) as video:
        frames = [each.to_ndarray(width=128, height=96, format="rgb24") for each in video.decode(video=0)]
    assert np.abs(frames[-1] - last).mean() < 8 < 15 < np.abs(frames[0] - last).mean()
    tab.page.click("#full")
    tab.page.wait_for_function("document.fullscreenElement && document.body.classList.contains('full')")


@pytest.mark.slow
def test_a_watcher_is_told_of_a_prompt(open_tab, browser, url):
    page = open_tab().page
    room = page.evaluate("JSON.parse(sessionStorage['worldmodel world at /'])")
    watcher = Tab(browser, f"{url}#room={room}&watch=1").page
    page.fill("#words", "ammo 5")
    page.keyboard.press("Enter")
    expect(watcher.locator("#events")).to_contain_text(re.compile("Player 1 asked for .*ammo"))
    expect(watcher.locator("#variables li").first).to_have_text("ammo5")
    watcher.close()
