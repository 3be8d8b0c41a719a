"""On a real X server. Most tests tick the recorder by hand, so that none depends on the clock."""

import contextlib
import ctypes
import os
import pathlib
import pty
import signal
import subprocess
import sys

import desktop
import numpy as np
import pytest
import toy
from desktop import xdotool

import worldmodel as wm
from worldmodel.capture.gamepad import Gamepads
from worldmodel.capture.inputs import Inputs
from worldmodel.capture.recorder import Recorder
from worldmodel.capture.staging import staging_for
from worldmodel.capture.x11 import Desktop, WindowClosedError
from worldmodel.cli import main
from worldmodel.interrupts import orderly_termination


@pytest.fixture
def game(monkeypatch):
    with desktop.x_server() as name:
        monkeypatch.setenv("DISPLAY", name)
        with desktop.lamp("The Game", 10) as lamp:
            xdotool("mousemove 100 60")
            lamp.focus()
            yield lamp


@pytest.fixture
def other(game):
    with desktop.lamp("Passwords", 300) as lamp:
        yield lamp


class NoGamepads:
    def poll(self, inputs):
        pass


@contextlib.contextmanager
def capturing(out, game):
    """Yields a function that does each line with xdotool, with a frame after each. The game is chosen with F8."""
    with staging_for(str(out)) as staging, contextlib.closing(Desktop()) as screen:
        with staging.writing() as writer:
            recorder = Recorder(screen, NoGamepads(), writer, staging.picture(), None, 20)

            def play(*lines):
                for line in lines:
                    line and xdotool(line)
                    game.do()
                    recorder.tick()
                return recorder

            play("", "key F8", "", "")
            yield play
            recorder.cut()
        staging.flush()


def used(store):
    """For each episode, each step's controls."""
    names = store.spec.controls
    return [
        [{name: value for name, value in zip(names, row.tolist(), strict=True) if value} for row in each.actions[:, 0]]
        for each in store
    ]


@desktop.needs_x
def test_each_action_leads_to_the_frame_that_shows_it(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        play("keydown w", "", "mousedown 1", "keyup w", "mouseup 1", "", "key space")
    store = wm.open_episodes(tmp_path / "store")
    w, click = {"w": 1}, {"mouse_left": 1}
    assert used(store) == [[w, w, w | click, w | click, click, {}, {"space": 1}]]
    lit = [(0, 0), (255, 0), (255, 0), (255, 255), (0, 255), (0, 0), (0, 0), (0, 0)]
    assert np.all(store[0].frames == np.array([[*each, 0x40] for each in lit])[:, None, None, None])
    assert (store.spec.width, store.spec.height, store.spec.fps) == (196, 98, 20)
    assert [each.name for each in tmp_path.iterdir()] == ["store"]


@desktop.needs_x
def test_a_key_has_one_name_whatever_is_held_with_it(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        play("keydown 25 keydown 50 keyup 25", "key 10 keyup 50", "key Up Return Escape 87 comma", "")
    assert [set(step) for step in used(wm.open_episodes(tmp_path / "store"))[0]] == [
        {"w", "left_shift"},
        {"1", "left_shift"},
        {"up", "enter", "escape", "keypad_1", "comma"},
        set(),
    ]


@desktop.needs_x
def test_the_mouse_is_read_while_the_game_locks_the_pointer(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        game.do("server.xtest_fake_input(X.MotionNotify, x=110, y=55)")
        play("")
        game.do("window.grab_pointer(True, 0, X.GrabModeAsync, X.GrabModeAsync, window, 0, X.CurrentTime)")
        play("mousemove_relative 500 0 mousemove_relative 500 1", "mousemove_relative -- -1 0")
        game.do("window.warp_pointer(100, 50)")
        play("click 4 click 4")
    store = wm.open_episodes(tmp_path / "store")
    moves = {"mouse_dx": 10, "mouse_dy": -5}, {"mouse_dx": 1000, "mouse_dy": 1}, {"mouse_dx": -1}, {"scroll_y": 2}
    assert used(store) == [list(moves)]
    assert store.spec.control_details[0] == wm.Control("mouse_dx", "movement", -1, 1000)


GRAB = "window.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)"


@desktop.needs_x
@pytest.mark.parametrize("frames_away", [0, 3])
@pytest.mark.parametrize("way", ["focus", "grab", "pointer"])
def test_keys_for_another_window_are_never_stored(game, other, tmp_path, way, frames_away):
    leave, come_back = {
        "focus": (other.focus, game.focus),
        "grab": (lambda: other.do(GRAB), lambda: other.do("server.ungrab_keyboard(X.CurrentTime)")),
        "pointer": (lambda: xdotool("mousemove 350 60"), lambda: xdotool("mousemove 100 60")),
    }[way]
    if way == "pointer":
        game.do("server.set_input_focus(X.PointerRoot, X.RevertToNone, X.CurrentTime)")
    with capturing(tmp_path / "store", game) as play:
        play("key w", "", "")
        leave()
        xdotool("type secret")
        play(*["key p"] * frames_away)
        xdotool("keydown q")
        come_back()
        recorder = play("", "", "", "key a", "keyup q")
    store = wm.open_episodes(tmp_path / "store")
    assert store.spec.controls == ("a", "w") and list(recorder.seen) == ["w", "a"]
    assert len(store) == 2


@desktop.needs_x
def test_a_key_that_is_held_through_an_interruption_stays_held(game, other, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        play("keydown w", "")
        other.do(f"{GRAB}; server.ungrab_keyboard(X.CurrentTime)")
        play("", "", "", "", "keyup w", "")
    assert used(wm.open_episodes(tmp_path / "store"))[1] == [{"w": 1}, {"w": 1}, {}]


@desktop.needs_x
def test_a_capture_that_cant_keep_up_says_so(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        for _ in range(3):
            (recorder := play()).tick(is_late=True)
        assert "too slow" in recorder.state and play("").state == "recording"


@desktop.needs_x
@pytest.mark.parametrize("has_focus", [True, False])
def test_a_game_may_grab_the_keyboard_itself(game, other, tmp_path, has_focus):
    with capturing(tmp_path / "store", game) as play:
        (game if has_focus else other).focus()
        game.do(GRAB)
        game.focus()
        play("", "", "", "key w")
    assert wm.open_episodes(tmp_path / "store").spec.controls == ("w",)


@desktop.needs_x
def test_a_pause_or_a_missing_frame_ends_the_episode(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        assert play("key w", "key F8", "key x").state == "paused until F8"
        play("key F8", "key a").tick(is_late=True)
        for away, back, state in (("x=600", "x=10", "off the screen"), ("width=100", "width=200", "2.00 times")):
            play("key a")
            game.do(f"window.configure({away})")
            assert state in play("key x").state
            game.do(f"window.configure({back})")
            play("")
        game.do("window.destroy(); server.sync(); window = server.screen().root")
        with pytest.raises(WindowClosedError):
            play("")
    assert used(wm.open_episodes(tmp_path / "store")) == [[{"w": 1}], *[[{"a": 1}]] * 3]


@desktop.needs_x
def test_long_play_is_cut_into_episodes_that_share_a_frame(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        play(*[""] * 254, "keydown w", "keyup w", "")
    first, second = wm.open_episodes(tmp_path / "store")
    assert (len(first.frames), len(second.frames)) == (256, 3)
    assert first.frames[-1, 0, 0, 0, 0] == second.frames[0, 0, 0, 0, 0] == 255


@desktop.needs_x
def test_another_programs_window_is_not_added_to_a_store(game, tmp_path):
    with capturing(tmp_path / "store", game) as play:
        play("key w")
    game.do("window.set_wm_class('mail', 'Mail')")
    with pytest.raises(SystemExit, match="that window is of 'Mail'"):
        main(["capture", str(tmp_path / "store"), "--window", "game"])
    assert len(wm.open_episodes(tmp_path / "store")) == 1


@pytest.mark.slow
@desktop.needs_x
def test_closing_the_terminal_keeps_the_capture(game, tmp_path):
    terminal, its_end = pty.openpty()
    flags = "-m", "worldmodel", "capture", tmp_path / "store", "--window", "game", "--fps", 5
    with desktop.running(
        "setsid", "--ctty", sys.executable, *flags, stdin=its_end, stdout=its_end, stderr=its_end
    ) as run:
        os.close(its_end)
        shown = b""
        while b"seen: w" not in shown:
            xdotool("key w")
            shown += os.read(terminal, 4096)
        os.close(terminal)
        run.wait(60)
    assert not wm.open_episodes(tmp_path / "store").incompleteness and not (tmp_path / "store.capturing").exists()


def test_ctrl_c_waits_for_the_end_of_a_tick(monkeypatch):
    recorder, ticks = Recorder(None, None, None, None, None, 1000), []
    monkeypatch.setattr(recorder, "tick", lambda **_: (signal.raise_signal(signal.SIGTERM), ticks.append("whole")))
    with pytest.raises(KeyboardInterrupt), orderly_termination():
        recorder.run(1, lambda: None)
    assert ticks == ["whole"]


def test_a_gamepad_is_read_by_its_standard_names():
    with contextlib.closing(Gamepads()) as pads:
        lines = pathlib.Path("/proc/self/maps").read_text().split()
        sdl = ctypes.CDLL(next(path for path in lines if "pygame" in path and "libSDL2-" in path))
        sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
        # SDL's own virtual gamepad, plugged in after the start.
        pad, inputs = ctypes.c_void_p(sdl.SDL_JoystickOpen(sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0))), Inputs()

        def step(axes=(), buttons=()):
            for axis, value in axes:
                sdl.SDL_JoystickSetVirtualAxis(pad, axis, ctypes.c_int16(value))
            for button, value in buttons:
                sdl.SDL_JoystickSetVirtualButton(pad, button, value)
            pads.poll(inputs)
            return inputs.take()

        step(axes=[(4, -32768), (5, -32768)])
        assert step(axes=[(0, 900)]) == {}
        pushed = step(axes=[(0, -32768), (3, 16384), (5, 32767)], buttons=[(0, 1), (13, 1)])
        assert pushed == pytest.approx(
            {"left_x": -1, "right_y": 0.5, "right_trigger": 1, "pad_a": 1, "pad_left": 1}, 1e-3
        )
        sdl.SDL_JoystickDetachVirtual(0)
        step()
        assert step() == {}


@desktop.needs_x
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--window chess", "No window has 'chess'.*'The Game', 'Passwords'"),
        ("--window a", "Several windows have"),
        ("--window game --seconds 0.2 --fps 10", "No control was recorded"),
        ("--ignore Esc,escpe", "not 'escpe'"),
        ("--fps 0", "--fps must be above 0"),
        ("--seconds nan", "--seconds must be above 0"),
        ("--size 8000x8000", "over the limit"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(other, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main(["capture", str(tmp_path / "store"), *flags.split()])
    assert not list(tmp_path.iterdir())


def test_no_display_and_another_kind_of_store_are_refused(lamp_store, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(SystemExit, match="needs an X11 desktop"):
        main(["capture", str(tmp_path / "store")])
    with pytest.raises(SystemExit, match="capture didn't make"):
        main(["capture", str(lamp_store.path)])


DOOM = """
import vizdoom
game = vizdoom.DoomGame()
game.load_config(vizdoom.scenarios_path + "/my_way_home.cfg")
game.set_mode(vizdoom.Mode.SPECTATOR)
game.set_window_visible(True)
game.set_episode_timeout(0)
try:
    game.init()
    print(flush=True)
    while True:
        game.new_episode() if game.is_episode_finished() else game.advance_action()
finally:
    game.close()
"""


@pytest.mark.slow
@desktop.needs_x
def test_the_command_records_doom_until_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    with desktop.x_server() as name, (log := tmp_path / "log").open("w") as file:
        monkeypatch.setenv("DISPLAY", name)
        with desktop.running(sys.executable, "-c", DOOM, stdout=subprocess.PIPE, cwd=tmp_path) as doom:
            while doom.stdout.readline().strip():
                pass
            flags = "capture", tmp_path / "store", "--window", "vizdoom", "--size", "64x48", "--fps", 5
            with desktop.running(sys.executable, "-m", "worldmodel", *flags, stderr=file) as capture:
                toy.wait_until(lambda: "● recording" in log.read_text())
                xdotool("sleep 2 keydown Left sleep 2 keyup Left sleep 2")
                capture.send_signal(signal.SIGINT)
                assert capture.wait(60) == 0
    store = wm.open_episodes(tmp_path / "store")
    assert store.spec.controls == ("left",) and "seen: left" in log.read_text()
    change = np.concatenate(
        [np.abs(np.diff(each.frames.astype(int), axis=0)).mean(axis=(1, 2, 3, 4)) for each in store]
    )
    is_turning = np.concatenate([each.actions[:, 0, 0] for each in store]) > 0
    assert np.median(change[is_turning]) > 3 * np.median(change[~is_turning])
