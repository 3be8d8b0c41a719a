"""`export --web`, from Python's own static server, in a real Chromium."""

import json
import shutil

import numpy as np
import pytest
import toy
from chromium import CHROMIUM, KEEP_FRAMES, Tab, first_frames, static_server
from playwright.sync_api import expect

from worldmodel.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH or in CHROMIUM")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    main(["export", "doom", str(folder := tmp_path_factory.mktemp("host") / "my game"), "--web"])
    return folder


@pytest.fixture
def url(site):
    """Under a path, as on most hosts."""
    with static_server(site.parent) as (root, _):
        yield f"{root}my%20game/"


def test_it_draws_the_engines_frames_and_asks_no_other_host(browser, url, doom):
    with browser.new_page() as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.add_init_script(KEEP_FRAMES)
        page.goto(f"{url}#seed=3")
        drawn = first_frames(page, doom.spec)
    assert np.abs(drawn - toy.play(doom, doom.reset(seed=3), [doom.spec.action()] * 4)[0]).max() <= 2
    assert asked
    assert all(each.startswith(url) for each in asked)


def test_it_follows_the_keys_goes_back_and_outlasts_a_reload(browser, url):
    seen = "window.shown = []; new MutationObserver(() => shown.push(document.getElementById('notice')?.textContent))"
    tab = Tab(browser, url, seen + ".observe(document, {subtree: true, childList: true})")
    page, start = tab.page, tab.picture()
    assert any("Loading the model" in (each or "") for each in page.evaluate("shown"))
    page.keyboard.press("f")
    expect(page.locator("#variables li").first).to_have_text("ammo14")
    page.keyboard.down("a")
    tab.wait_frames(15)
    page.keyboard.up("a")
    tab.wait_frames(40)
    later = tab.picture()
    assert np.abs(later - start).mean() > 15
    page.reload()
    tab.wait_frames(2)
    assert np.abs(tab.picture() - later).mean() < 3
    expect(page.locator("#variables li").first).to_have_text("ammo14")

    tab.wait_frames(20)
    page.keyboard.press("f")
    expect(page.locator("#variables li").first).to_have_text("ammo13")
    page.keyboard.press("b")
    expect(page.locator("#variables li").first).to_have_text("ammo14")
    page.close()
    assert not tab.errors


def test_a_slow_device_an_unknown_seed_and_a_missing_file_are_told(browser, site, tmp_path):
    described = shutil.copytree(site, tmp_path, dirs_exist_ok=True) / "model" / "site.json"
    fields = json.loads(described.read_text())
    fields["spec"]["fps"] = 2000
    described.write_text(json.dumps(fields))
    with static_server(tmp_path) as (url, _), browser.new_page() as page:
        page.goto(url)
        expect(page.locator("#notice")).to_contain_text("This device is too slow")
        with browser.new_page() as other:
            other.goto(f"{url}#seed=8")
            expect(other.locator("#notice")).to_contain_text("seeds 0 to 7")
        (tmp_path / "model" / "step.bin").unlink()
        with browser.new_page() as other:
            other.goto(url)
            expect(other.locator("#notice")).to_contain_text("model/step.bin is missing")


def test_a_folder_that_has_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SystemExit):
        main(["export", "doom", str(tmp_path), "--web"])
    assert [*toy.contents(tmp_path).values()] == [b"mine"]
