"""The page in a real browser."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import threading

import numpy as np
import toy
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
# In software, with no GPU.
WEBGPU = "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"
expect.set_options(timeout=30_000)


# Keeps the first few frames that a site's worker sends, as they are.
KEEP_FRAMES = """window.kept = []; window.Worker = class extends Worker {
  constructor(...given) {
    super(...given);
    const keep = ({ picture }) => picture && kept.length < 4 && kept.push([...picture.data]);
    this.addEventListener("message", ({ data }) => keep(data));
  }
}"""


@contextlib.contextmanager
def launched(*flags):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic", *flags])


@contextlib.contextmanager
def static_server(folder):
    """Python's own, which sends no special header. It yields the address, and the paths that have been asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", asked
        finally:
            server.shutdown()


def first_frames(page, spec):
    """Of a page that has `KEEP_FRAMES`, as `[time, players, height, width, 3]`."""
    page.wait_for_function("kept.length == 4", timeout=300_000)
    sheets = np.reshape(
        json.loads(page.evaluate("JSON.stringify(kept)")), (4, spec.height, spec.players, spec.width, 4)
    )
    return sheets.swapaxes(1, 2)[..., :3]


def picture_of(page, player=0):
    script = """(player) => {
      const canvas = document.querySelectorAll("canvas")[player];
      return [canvas.width, canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.join()];
    }"""
    width, levels = page.evaluate(script, player)
    return np.array(levels.split(","), int).reshape(-1, width, 4)[..., :3]


class Tab:
    def __init__(self, browser, url, script="", frames=2, **options):
        self.page, self.sent, self.errors = browser.new_page(**options), [], []
        self.page.on(
            "websocket", lambda socket: socket.on("framesent", lambda text: self.sent.append(json.loads(text)))
        )
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.add_init_script(script)
        self.page.goto(url)
        self.wait_frames(frames)

    def frame(self):
        return int(self.page.get_attribute("#screen", "data-frame") or -1)

    def wait_frames(self, count):
        target = self.frame() + count
        toy.wait_until(lambda: self.frame() >= target, 60)

    def picture(self):
        return picture_of(self.page)

    def inputs(self):
        self.wait_frames(1)
        return [message["controls"] for message in self.sent if message["type"] == "input"]
