"""Exports a model as a site, and plays it in Chromium from Python's own static server, on one WebAssembly thread.

With the test extra: python benchmarks/browser.py doom --seconds 600
"""

import argparse
import importlib
import pathlib
import sys
import tempfile
import time
from typing import Any

import numpy as np
import psutil

import worldmodel as wm
from worldmodel.cli import main as command

sys.path.append(str(pathlib.Path(__file__).parent.parent / "tests" / "support"))
chromium: Any = importlib.import_module("chromium")


def renderer_megabytes() -> float:
    children = psutil.Process().children(recursive=True)
    return sum(each.memory_full_info().uss for each in children if "--type=renderer" in " ".join(each.cmdline())) / 1e6


def compare(browser: Any, url: str, model: str, way: str) -> None:
    engine, page = wm.load(model), browser.new_page()
    page.add_init_script(chromium.KEEP_FRAMES)
    page.goto(f"{url}#seed=0&engine={way}")
    state, gaps = engine.reset(seed=0), []
    for drawn in chromium.first_frames(page, engine.spec):
        action = np.tile(engine.spec.action(), (engine.spec.players, 1))
        action[1:] = engine.suggest(state)[0, 1:] if engine.has_agent else action[1:]
        state, frames = engine.step(state, action)
        gaps.append(np.abs(drawn - np.asarray(frames[0])).max())
    print(page.text_content("#layout"), "Grey levels from the engine's first four frames, at most:", *gaps)
    page.close()


def play(browser: Any, url: str, folder: pathlib.Path, asked: list[str], seconds: float) -> None:
    page, rng = browser.new_page(), np.random.default_rng(0)
    began = time.perf_counter()
    page.goto(f"{url}#engine=wasm")
    page.wait_for_selector("#screen[data-frame]", timeout=120_000)
    size = sum((folder / (path.lstrip("/") or "index.html")).stat().st_size for path in set(asked))
    print(f"The first frame came after {time.perf_counter() - began:.1f} s and {size / 1e6:.1f} MB.")

    def now() -> tuple[int, float]:
        return int(page.get_attribute("#screen", "data-frame")), time.perf_counter()

    page.wait_for_timeout(3000)
    first, memory = now(), []
    while time.perf_counter() < first[1] + seconds:
        page.keyboard.press(str(rng.choice([*"wwwdda", "Space"])), delay=700)
        if time.perf_counter() > first[1] + len(memory) * seconds / 10:
            memory.append(f"{renderer_megabytes():.0f}")
    last = now()
    print(
        f"{(last[0] - first[0]) / (last[1] - first[1]):.1f} fps, and {page.text_content('#step')} ms to make a frame."
    )
    print("The page's own MB, at each tenth of the time:", *memory)
    page.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--site", type=pathlib.Path, help="one that has been exported already")
    parser.add_argument("--webgpu", action="store_true", help="only compare its frames, drawn in software")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (site := given.site):
            command(["export", given.model, str(site := pathlib.Path(scratch, "site")), "--web"])
        with chromium.static_server(site) as (url, asked), chromium.launched(*chromium.WEBGPU) as browser:
            if not given.webgpu:
                play(browser, url, site, asked, given.seconds)
            compare(browser, url, given.model, "webgpu" if given.webgpu else "wasm")
