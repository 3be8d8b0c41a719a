"""Doom, played headless through ViZDoom."""

import contextlib
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import vizdoom

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.core.spec import Action
from worldmodel.engine.model import About
from worldmodel.games.game import Game, Step
from worldmodel.recipes.doom import barrels, courtyard, hud
from worldmodel.recipes.doom.bot import Bot, Marksman
from worldmodel.recipes.doom.cleanup import note_copies, watched_folder
from worldmodel.recipes.doom.rules import rules
from worldmodel.recipes.doom.spec import BARRELS_SPEC, SPEC, TICS_PER_FRAME

DEGREES_PER_TIC = 3
OWN_LEVELS = {"courtyard": courtyard, "barrels": barrels}
DEFAULT_LEVEL = "barrels"

BUTTONS = {
    "forward": vizdoom.Button.MOVE_FORWARD,
    "back": vizdoom.Button.MOVE_BACKWARD,
    "strafe_left": vizdoom.Button.MOVE_LEFT,
    "strafe_right": vizdoom.Button.MOVE_RIGHT,
    "fire": vizdoom.Button.ATTACK,
    "jump": vizdoom.Button.JUMP,
}


def levels() -> list[str]:
    """Ours, then ViZDoom's stock single-player scenarios."""
    folder = pathlib.Path(vizdoom.scenarios_path)
    stock = sorted(path.stem for path in folder.glob("*.cfg") if path.with_suffix(".wad").exists())
    return [*OWN_LEVELS, *(name for name in stock if not name.startswith(("multi", "cig")))]


@register("doom")
class Doom(Game):
    """One running copy of the game."""

    longest_run = 256
    default_level, has_levels = DEFAULT_LEVEL, True

    @classmethod
    def rules_of(cls, level: str | None) -> Any:
        return rules if level == "barrels" else None

    @classmethod
    def about(cls, level: str | None) -> About:
        return About("Find the four barrels, and shoot them. You have 15 shells." * (level == "barrels"))

    @classmethod
    @contextlib.contextmanager
    def launch(cls, level: str | None) -> Iterator["Doom"]:
        if level is None or level not in levels():
            raise UserError(f"Doom has no level {level!r}. Choose from: {', '.join(levels())}.")
        # ViZDoom leaves files in the folder that it starts in.
        with watched_folder() as scratch:
            game = vizdoom.DoomGame()
            if level in OWN_LEVELS:
                wad = pathlib.Path(scratch, "courtyard.wad")
                wad.write_bytes(OWN_LEVELS[level].wad())
                game.set_doom_scenario_path(str(wad))
                game.add_game_args("+movebob 0")
            else:
                game.load_config(str(pathlib.Path(vizdoom.scenarios_path, f"{level}.cfg")))
            configure(game, pathlib.Path(scratch, "vizdoom.ini"))
            game.set_available_buttons([*BUTTONS.values(), vizdoom.Button.TURN_LEFT_RIGHT_DELTA])
            game.set_objects_info_enabled(level == "barrels")
            game.set_depth_buffer_enabled(True)
            with contextlib.closing(game), explained():
                with contextlib.chdir(scratch):
                    game.init()
                note_copies(scratch)
                yield cls(game, level)

    def __init__(self, game: Any, level: str) -> None:
        self._game, self._level, self.spec = game, level, BARRELS_SPEC if level == "barrels" else SPEC
        self._state: Any = None
        self._known: dict[str, float] = {}

    def observation(self) -> np.ndarray:
        picture = self._state.screen_buffer
        return hud.with_ammo(picture, int(self._known["ammo"]), len(picture) // SPEC.height) if self._known else picture

    def truth(self) -> dict[str, np.ndarray]:
        return {name: np.array([value], np.float32) for name, value in self._known.items()}

    def _look(self) -> np.ndarray:
        self._state = self._game.get_state()
        self._known = barrels.variables(self._game, self._state) if self._level == "barrels" else {}
        return self.observation()

    def restart(self, rng: np.random.Generator) -> np.ndarray:
        game = self._game
        game.set_seed(int(rng.integers(2**31)))
        game.new_episode()
        if own := OWN_LEVELS.get(self._level):
            spots = iter(lambda: rng.integers(-courtyard.RADIUS, courtyard.RADIUS, 2).tolist(), None)
            x, y = next(spot for spot in spots if own.is_free(spot[0], spot[1], margin=4))
            game.send_game_command(f"warp {x} {y}")
            rest, heading = [0] * (len(BUTTONS) + 1), int(rng.integers(-180, 180))
            game.make_action(rest, 4)
            # The courtyard's stored runs all begin facing east.
            if own is barrels:
                # Doom ignores the controls for its first seven tics.
                game.make_action(rest, 6)
                game.make_action([*rest[1:], heading], 1)
                game.make_action(rest, 3)
        return self._look()

    def step(self, action: Action) -> Step:
        action = action.round()
        held = dict(zip(self.spec.controls, action.tolist(), strict=True))
        # Doom's own turn keys speed up while held, which no single picture shows. This turns at one rate.
        turn = DEGREES_PER_TIC * (held["right"] - held["left"])
        with explained():
            self._game.make_action([*(held.get(name, 0) for name in BUTTONS), turn], TICS_PER_FRAME)
        if self._game.is_episode_finished():
            return Step(None, action, None, is_over=True)
        return Step(self._look(), action, None, is_over=False)

    def bot(self, rng: np.random.Generator) -> Callable[[], Action]:
        bot = Bot(SPEC.controls, rng)
        marksman = Marksman(rng) if self._known else None

        def act() -> Action:
            depth = self._state.depth_buffer
            keys = bot.keys(depth[len(depth) // 2 - 4])
            return self.spec.action(**dict.fromkeys(marksman.keys(keys, self._known) if marksman else keys, 1.0))

        return act

    def action_for(self, choice: Any) -> Action:
        if not isinstance(choice, dict):
            raise UserError(f"The policy chose {choice!r:.80}. Doom takes a dict, such as {{'forward': 1}}.")
        return self.spec.action(**choice)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (vizdoom.ViZDoomErrorException, vizdoom.ViZDoomUnexpectedExitException) as error:
        # Ctrl-C reaches the game's own process too, and it may be the first to notice.
        if "signal" in str(error).lower():
            raise KeyboardInterrupt from error
        raise UserError(f"Doom stopped ({error}). Run the same command to go on.") from error


def configure(game: Any, ini: pathlib.Path) -> None:
    """No window, and the same picture on every machine."""
    game.set_doom_game_path(str(pathlib.Path(vizdoom.__file__).with_name("freedoom2.wad")))
    game.set_doom_config_path(str(ini))
    # Twice the stored size, to be averaged down, because Doom's own sampling shimmers from frame to frame.
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_256X192)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_audio_buffer_enabled(False)
    game.set_window_visible(False)
    game.set_render_hud(False)
    game.set_render_weapon(True)
    game.set_render_messages(False)
