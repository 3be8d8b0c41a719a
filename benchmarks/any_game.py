"""What one command makes of games that it was given no help with: their scores, and a picture of them all.

python benchmarks/any_game.py FOLDER GAME…

A game is crafter, an Atari ROM such as ms_pacman, or doom:LEVEL. Each takes 35 minutes. Run again, it goes on.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from worldmodel.pictures import contact_sheet

FRAMES, UNSEEN_FRAMES, UNSEEN_SEED, MINUTES = 40_000, 8192, 1000, 30
SCORES = ("motion", "detail_late", "psnr_gain", "found", "found_small", "real", "alive_late")
SHOWN_FRAMES, SHOWN_HEIGHT = [0, 4, 16, 64], 210


def worldmodel(*arguments: object) -> str:
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "worldmodel", *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)


def learn(game: str, folder: Path) -> None:
    source = ["doom", "--level", game[5:]] if game.startswith("doom:") else [f"gym:stock_games:{game}"]
    for store, frames, seed in (("seen", FRAMES, 0), ("unseen", UNSEEN_FRAMES, UNSEEN_SEED)):
        worldmodel("record", source[0], folder / store, *source[1:], "--frames", frames, "--seed", seed)
    worldmodel("train", "auto", "--data", folder / "seen", "--minutes", MINUTES, "--out", folder / "run")
    worldmodel("eval", folder / "run", "--data", folder / "unseen", "--long-play", 0)
    (folder / "speed.json").write_text(worldmodel("bench", folder / "run", "--data", folder / "unseen", "--json"))


def row(game: str, folder: Path) -> str:
    scores, speed = (json.loads((folder / name).read_text()) for name in ("run/report/scores.json", "speed.json"))
    figures = [scores["true_actions"].get(name) for name in SCORES] + [scores["other_actions"]["motion"]]
    cells = ["" if each is None else f"{each:.2f}" for each in figures]
    return f"| {game} | {' | '.join(cells)} | {speed['fps']:.0f} |"


def strip(folder: Path) -> np.ndarray:
    """Of the middle clip, so that none is picked for its looks."""
    with np.load(folder / "run/report/rollouts.npz") as clips:
        real, generated = (each[len(each) // 2, SHOWN_FRAMES][None, :, None] for each in clips.values())
    sheet = Image.fromarray(contact_sheet(np.concatenate([real, generated])))
    return np.asarray(sheet.resize((160 * len(SHOWN_FRAMES), 2 * SHOWN_HEIGHT), Image.Resampling.NEAREST))


if __name__ == "__main__":
    out, games = Path(sys.argv[1]), sys.argv[2:]
    folders = [out / game.replace(":", "-") for game in games]
    print(f"| Game | {' | '.join(SCORES)} | motion, other actions | fps |\n{'|---' * (len(SCORES) + 3)}|")
    for game, folder in zip(games, folders, strict=True):
        if not (folder / "speed.json").exists():
            learn(game, folder)
        print(row(game, folder), flush=True)
    strips = [np.pad(strip(folder), ((4, 4), (4, 4), (0, 0)), constant_values=255) for folder in folders]
    strips += [np.full_like(strips[0], 255)] * (len(strips) % 2)
    pairs = [np.concatenate(strips[at : at + 2], axis=1) for at in range(0, len(strips), 2)]
    Image.fromarray(np.concatenate(pairs)).save(out / "any-game.png")
