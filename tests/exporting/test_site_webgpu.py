"""An exported site on WebGPU, which Chromium runs in software."""

import dataclasses

import numpy as np
import pytest
import toy
from chromium import CHROMIUM, KEEP_FRAMES, WEBGPU, first_frames, launched, static_server
from etils import epath
from playwright.sync_api import expect

import worldmodel as wm
from worldmodel.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH or in CHROMIUM")]
ONE_PIXEL_WRONG = """import * as ort from "./wasm.js";
export const { env, Tensor } = ort;
export const InferenceSession = {
  async create(graph) {
    const session = await ort.InferenceSession.create(graph);
    return { run: (inputs) => session.run(inputs).then((results) => ((results.frames.data[0] ^= 4), results)) };
  },
};"""


def test_it_draws_the_engines_frames_and_is_left_out_if_it_does_not(tmp_path):
    """Its convolutions have 6 channels, which the runtime gets wrong."""
    toy.model(codec=dataclasses.replace(toy.CODEC, channels=6)).save(model := epath.Path(tmp_path / "model"))
    main(["export", str(model), str(site := tmp_path / "site"), "--web"])
    engine = wm.load(model)
    wanted = toy.play(engine, engine.reset(seed=0), [engine.spec.action()] * 4)[0]

    def runs_on(way):
        with browser.new_page() as page:
            page.add_init_script(KEEP_FRAMES)
            page.goto(f"{url}#seed=0&engine=webgpu")
            assert np.abs(first_frames(page, engine.spec) - wanted).max() <= 2
            expect(page.locator("#layout")).to_contain_text(way)

    with launched(*WEBGPU) as browser, static_server(site) as (url, _):
        runs_on("WebGPU")
        (site / "runtime" / "webgpu.js").write_text(ONE_PIXEL_WRONG)
        runs_on("WebAssembly")
