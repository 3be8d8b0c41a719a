"""Doom, played headless through ViZDoom."""

import contextlib
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import vizdoom

from worldmodel.data.store import Episode
from worldmodel.errors import UserError
from worldmodel.games import courtyard
from worldmodel.games.doom_bot import Bot
from worldmodel.spec import Spec

TICS_PER_SECOND = 35
TICS_PER_FRAME = 2
DEGREES_PER_TIC = 3
DEFAULT_LEVEL = "courtyard"

BUTTONS = {
    "forward": vizdoom.Button.MOVE_FORWARD,
    "back": vizdoom.Button.MOVE_BACKWARD,
    "strafe_left": vizdoom.Button.MOVE_LEFT,
    "strafe_right": vizdoom.Button.MOVE_RIGHT,
    "fire": vizdoom.Button.ATTACK,
}
SPEC = Spec(
    height=96,
    width=128,
    players=1,
    fps=TICS_PER_SECOND / TICS_PER_FRAME,
    controls=("forward", "back", "left", "right", "strafe_left", "strafe_right", "fire"),
)


def levels() -> list[str]:
    """Ours, then ViZDoom's stock single-player scenarios."""
    folder = pathlib.Path(vizdoom.scenarios_path)
    stock = sorted(path.stem for path in folder.glob("*.cfg") if path.with_suffix(".wad").exists())
    return [DEFAULT_LEVEL, *(name for name in stock if not name.startswith(("multi", "cig")))]


class Doom:
    """One running copy of the game."""

    def __init__(self, game: Any, level: str) -> None:
        self._game = game
        self._level = level

    def play(self, rng: np.random.Generator, frames: int) -> Episode:
        """One episode by the bot. It is shorter than `frames` if the level ends first."""
        self.restart(rng)
        bot = Bot(SPEC.controls, rng)
        state = self._game.get_state()
        pictures, actions = [_picture(state)], []
        while len(pictures) < frames:
            keys = bot.keys(state.depth_buffer[state.depth_buffer.shape[0] // 2 - 4])
            if not self.press(keys):
                break
            state = self._game.get_state()
            pictures.append(_picture(state))
            actions.append(SPEC.action(**dict.fromkeys(keys, 1.0)))
        shape = (len(actions), 1, len(SPEC.controls))
        return Episode(np.stack(pictures)[:, None], np.array(actions, np.float32).reshape(shape))

    def restart(self, rng: np.random.Generator) -> None:
        game = self._game
        game.set_seed(int(rng.integers(2**31)))
        game.new_episode()
        if self._level == DEFAULT_LEVEL:
            spots = iter(lambda: rng.integers(-courtyard.RADIUS, courtyard.RADIUS, 2).tolist(), None)
            x, y = next(spot for spot in spots if courtyard.is_free(spot[0], spot[1], margin=4))
            game.send_game_command(f"warp {x} {y}")
            game.make_action([0] * len(BUTTONS) + [int(rng.integers(-180, 180))], 1)
            game.make_action([0] * (len(BUTTONS) + 1), 3)

    def press(self, keys: tuple[str, ...]) -> bool:
        """Holds `keys` for one frame. False once the level has ended."""
        # Doom's own turn keys speed up while held, which no single picture shows. This turns at one rate.
        turn = DEGREES_PER_TIC * (("right" in keys) - ("left" in keys))
        self._game.make_action([*(name in keys for name in BUTTONS), turn], TICS_PER_FRAME)
        return not self._game.is_episode_finished()


def _picture(state: Any) -> np.ndarray:
    # Drawn at twice the size and averaged down, because Doom's own sampling shimmers from frame to frame.
    return cv2.resize(state.screen_buffer, (SPEC.width, SPEC.height), interpolation=cv2.INTER_AREA)


@contextlib.contextmanager
def launch(level: str) -> Iterator[Doom]:
    if level not in levels():
        raise UserError(f"Doom has no level {level!r}. Choose from: {', '.join(levels())}.")
    # ViZDoom leaves files in the folder that it starts in.
    with tempfile.TemporaryDirectory() as scratch:
        game = vizdoom.DoomGame()
        if level == DEFAULT_LEVEL:
            wad = pathlib.Path(scratch, "courtyard.wad")
            wad.write_bytes(courtyard.wad())
            game.set_doom_scenario_path(str(wad))
            game.add_game_args("+movebob 0")
        else:
            game.load_config(str(pathlib.Path(vizdoom.scenarios_path, f"{level}.cfg")))
        game.set_doom_game_path(str(pathlib.Path(vizdoom.__file__).with_name("freedoom2.wad")))
        game.set_doom_config_path(str(pathlib.Path(scratch, "vizdoom.ini")))
        game.set_available_buttons([*BUTTONS.values(), vizdoom.Button.TURN_LEFT_RIGHT_DELTA])
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_256X192)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_depth_buffer_enabled(True)
        game.set_audio_buffer_enabled(False)
        game.set_window_visible(False)
        game.set_render_hud(False)
        game.set_render_weapon(True)
        game.set_render_messages(False)
        try:
            with contextlib.chdir(scratch):
                game.init()
            yield Doom(game, level)
        except (vizdoom.ViZDoomErrorException, vizdoom.ViZDoomUnexpectedExitException) as error:
            # Ctrl-C reaches the game's own process too, and it may be the first to notice.
            if "signal" in str(error).lower():
                raise KeyboardInterrupt from error
            raise UserError(f"Doom stopped ({error}). Run the same command to go on.") from error
        finally:
            game.close()
