"""A game for two, served by the real command and played in real browsers."""

import re
import subprocess
import sys

import echo
import numpy as np
import pytest
import toy
from chromium import CHROMIUM, Tab, picture_of
from etils import epath
from playwright.sync_api import expect

import worldmodel as wm

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH, or its path in CHROMIUM")
FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"


@pytest.fixture
def start_echo(tmp_path, monkeypatch):
    echo.model().save(epath.Path(tmp_path / "model"))
    processes = []

    def start(port, *others):
        flags = ["--port", str(port), "--snapshots", tmp_path / "rooms", "--token", "a token of 16 letters & more"]
        command = [sys.executable, echo.__file__, "serve", tmp_path / "model", *others, *flags]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1], next(line.split()[-1] for line in processes[-1].stdout if line.startswith("Play at"))

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def seen(page, player):
    return echo.read(picture_of(page, player))


@pytest.mark.slow
def test_a_closed_tab_gets_its_seat_back_and_a_second_tab_does_not_take_it(browser, start_echo):
    with browser.new_context(viewport={"width": 480, "height": 400}) as context:
        first = context.new_page()
        first.goto(start_echo(0)[1])
        first.click("#start")
        expect(first.locator("#seats li").first).to_contain_text("(you)")
        first.reload()
        for _ in range(2):
            second = context.new_page()
            second.goto(first.url)
            second.click("#join")
            expect(second.locator("#seats li").last).to_contain_text("(you)")
            second.close(run_before_unload=True)
            expect(first.locator("#seats li").last).to_contain_text("reconnecting")


@pytest.mark.slow
def test_two_browsers_share_a_world_that_outlives_its_server(browser, start_echo):
    server, url = start_echo(0)
    errors, name = [], "<img src=x onerror=a()>"
    with (
        browser.new_page(viewport={"width": 480, "height": 400}) as host,
        browser.new_page(viewport={"width": 480, "height": 400}) as guest,
    ):
        for page in (host, guest):
            page.on("pageerror", lambda error: errors.append(error))
        guest.goto(url.partition("#")[0])
        expect(guest.locator("#notice")).to_contain_text("needs its token")
        host.goto(url)
        host.fill("#name", name)
        host.click("#start")
        host.click("#invite")
        guest.goto(host.input_value("#room-link"))
        host.keyboard.press("Escape")
        guest.click("#join")
        expect(guest.locator("#seats bdi")).to_have_text([name, "Player 2"])
        expect(guest.locator("figure.small")).to_have_text(name)
        assert guest.locator("img").count() == 0
        expect(guest.locator("#guessed")).to_be_hidden()

        def both_see_both():
            return (seen(host, 0)[:2], seen(guest, 1)[:2]) == (("throttle", "steer"), ("steer", "throttle"))

        host.keyboard.down("w")
        guest.keyboard.down("ArrowLeft")
        # Far enough in that a new world could not pass for this one.
        toy.wait_until(lambda: both_see_both() and seen(host, 0)[2] > 2.5 * echo.SPEC.fps, 60)
        server.kill()
        expect(host.locator("#notice")).to_contain_text("The server is gone")
        before, numbers = seen(host, 0)[2], []
        for page in (host, guest):
            page.on(
                "websocket",
                lambda socket: socket.on(
                    "framereceived",
                    lambda data: isinstance(data, bytes) and numbers.append(int.from_bytes(data[:4], "little")),
                ),
            )
        server, _ = start_echo(re.search(r":(\d+)/", url)[1])
        for page in (host, guest):
            expect(page.locator("#notice")).to_be_hidden()
        # The keys are still down, and each has its seat back.
        toy.wait_until(lambda: both_see_both() and seen(host, 0)[2] > before, 60)
        assert 0 <= before - min(numbers) <= 2 * echo.SPEC.fps

        for page, button in ((guest, "#watch"), (host, "#both")):
            page.click("#more")
            page.click(button)
        expect(host.locator(".pad")).to_have_count(2)
        host.keyboard.down("ArrowDown")
        toy.wait_until(lambda: seen(guest, 0)[:2] == ("throttle", "brake"), 60)
        expect(host.locator("figure.small")).to_have_count(0)

        server.terminate()
        expect(guest.locator("#notice")).to_contain_text("The server is")
        assert (server.wait(30), server.stderr.readlines()[1:], errors) == (0, [], [])


@pytest.mark.slow
def test_a_friend_is_invited_to_play_or_to_watch_and_told_who_did_what(browser, start_echo):
    phone = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}
    with browser.new_page() as host, browser.new_page(**phone) as guest, browser.new_page() as watcher:
        host.goto(start_echo(0)[1])
        host.fill("#name", f"Ada {FAMILY}")
        host.click("#start")
        host.click("#invite")
        expect(host.locator("#reach")).to_contain_text("this machine only")
        watcher.goto(host.get_by_label("To watch").input_value())
        expect(host.locator("#spectators")).to_have_text("1 watching")
        expect(watcher.locator("#intro")).to_be_visible()
        watcher.locator("canvas").first.click()
        expect(watcher.locator("#intro")).to_be_hidden()
        guest.goto(host.get_by_label("To play").input_value())
        host.keyboard.press("Escape")
        guest.click("#join")
        expect(watcher.locator("#seats bdi")).to_have_text([f"Ada {FAMILY}", "Player 2"])
        assert guest.locator("figure:not(.small) canvas").bounding_box()["width"] > 370

        for key, words in (("r", "reset the world"), ("0", "switched autopilot on"), ("b", "went back 3 s")):
            host.keyboard.press(key)
            expect(guest.locator("#events li").last).to_have_text(f"Ada {FAMILY} {words}")
        expect(host.locator("#events li")).to_have_count(0)

        def paste():
            host.click("#edit")
            white = toy.png(np.full((40, 40, 3), 255, np.uint8))
            host.set_input_files("#picture", {"name": "a.png", "mimeType": "image/png", "buffer": white})
            host.click("#paste")
            with host.expect_response(re.compile("/picture")) as answer:
                host.locator("canvas").first.click()
            expect(host.locator("body")).not_to_have_class(re.compile("placing"))
            return answer.value.status

        # The rewind may still be waiting for its turn.
        toy.wait_until(lambda: paste() != 429, 60)
        expect(host.locator("#events")).to_contain_text("can't draw that picture")


@pytest.mark.slow
def test_another_model_is_chosen_with_no_restart_and_has_mouse_look(browser, start_echo, tmp_path):
    spec = wm.Spec(12, 20, 1, 30, ("red", wm.Control("mouse_dx", "movement", -100, 100)))
    toy.model(spec).save(epath.Path(tmp_path / "mouse game"))
    tab = Tab(browser, start_echo(0, tmp_path / "mouse game")[1], frames=0)
    tab.page.click("#models summary")
    tab.page.get_by_role("link", name="mouse game").click()
    tab.wait_frames(2)
    assert picture_of(tab.page).shape == (12, 20, 3)
    tab.page.locator("canvas").click()
    expect(tab.page.locator("body")).to_have_class(re.compile("locked"))
    tab.page.dispatch_event("#screen", "pointermove", {"movementX": 30})
    toy.wait_until(lambda: {"mouse_dx": 30} in tab.inputs(), 30)
    tab.page.close()
    assert not tab.errors
