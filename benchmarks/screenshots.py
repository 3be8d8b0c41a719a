"""Makes the README's picture of the page, from sites that `export --web` wrote: python benchmarks/screenshots.py FOLDER

The folder holds the sites `race` and `platformer`.
"""

import importlib
import io
import pathlib
import sys
from typing import Any

from PIL import Image

ROOT = pathlib.Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests" / "support"))
chromium: Any = importlib.import_module("chromium")
HEIGHT, GAP = 620, 16


def screenshot(browser: Any, name: str, width: int, keys: list[tuple[str, int]]) -> Image.Image:
    """Each key is pressed at its frame, and stays held. The last frame is that of the picture."""
    device = {"viewport": {"width": width, "height": HEIGHT}, "is_mobile": width < 600, "has_touch": width < 600}
    with chromium.static_server(pathlib.Path(sys.argv[1], name)) as (url, _), browser.new_page(**device) as page:
        page.goto(f"{url}#seed=0")
        for key, frame in keys:
            page.wait_for_function(f"+document.getElementById('screen').dataset.frame >= {frame}", timeout=120_000)
            page.keyboard.down(key)
        return Image.open(io.BytesIO(page.screenshot()))


with chromium.launched() as launched:
    shots = [
        screenshot(launched, "race", 960, [("w", 1), ("w", 66)]),
        screenshot(launched, "platformer", 350, [("d", 1), ("Space", 14), ("Space", 19)]),
    ]
sheet = Image.new("RGBA", (shots[0].width + GAP + shots[1].width, HEIGHT))
sheet.paste(shots[0])
sheet.paste(shots[1], (shots[0].width + GAP, 0))
sheet.save(ROOT / "docs" / "page.webp", quality=88)
