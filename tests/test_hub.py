"""Against a stand-in for the hub, on loopback."""

import dataclasses
import hashlib
import http.server
import json
import pathlib
import re
import threading
import time

import huggingface_hub.constants as constants
import numpy as np
import pytest
import safetensors.numpy
import seeded
import toy
import yaml
from etils import epath

import worldmodel as wm
from worldmodel.converting.diamond import from_checkpoint
from worldmodel.converting.vae import open_codec
from worldmodel.engine.model import Model
from worldmodel.training.preset_file import write_preset

OLD, NEW = "a" * 40, "b" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/api/models/us/lamp/"):
            return self.list_files()
        owner, name, _, revision, file = self.path.strip("/").split("/", 4)
        commit, hub = {"main": NEW, "v1": OLD}.get(revision, revision), self.server
        path, content = hub.folder / commit / file, b""
        if (owner, name) != ("us", "lamp"):
            status, code = {"gated": (403, "GatedRepo"), "barred": (403, "")}.get(name, (404, "RepoNotFound"))
        elif commit not in (OLD, NEW) or not path.exists():
            status, code = 404, "EntryNotFound" if commit in (OLD, NEW) else "RevisionNotFound"
        else:
            status, code, content = 200, "", path.read_bytes()
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        for header in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            hub.sent.append(file)
            self.wfile.write(b"" if hub.breaks and file.startswith("weights") else content)

    do_HEAD = do_GET

    def list_files(self):
        folder = self.server.folder / NEW
        files = [str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file()]
        tree = [{"type": "file", "path": each, "size": (folder / each).stat().st_size, "oid": OLD} for each in files]
        about = {"id": "us/lamp", "sha": NEW, "siblings": [{"rfilename": each} for each in files]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(tree if "/tree/" in self.path else about).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("hub"), toy.model()
    model.save(epath.Path(folder / NEW))
    other = dataclasses.replace(model, parts=toy.shaken(model.parts, 1))
    for place in (OLD, f"{NEW}/older", f"{NEW}/run/model"):
        other.save(epath.Path(folder / place))
    return folder


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.sent, server.breaks = models, [], False
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    yield server
    server.shutdown()
    server.server_close()


def test_a_folder_that_is_uploaded_as_it_is_opens_once_and_then_offline(hub, models, monkeypatch):
    model = Model.open("hf://us/lamp")
    digest = json.loads((models / NEW / "model.json").read_text())["sha256"]
    assert model.origin == {"source": "hf://us/lamp", "revision": NEW, "sha256": digest}
    assert wm.load("hf://us/lamp").spec == toy.SPEC and len(hub.sent) == 2
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Model.open("hf://us/lamp").digest() == model.digest() == Model.open(models / NEW).digest()
    assert open_codec("hf://us/lamp").origin == model.origin


@pytest.mark.parametrize("end", ["@v1", f"@{OLD}", "/older", "@main/older/", "/run"])
def test_a_revision_or_a_path_chooses_the_model(end, hub, models):
    assert Model.open(f"hf://us/lamp{end}").digest() == Model.open(models / OLD).digest()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://us/gated", "is gated. Accept its terms"),
        ("hf://us/barred", "refused model.json of hf://us/barred, with status 403"),
        ("hf://us/typo", "no repository us/typo"),
        ("hf://us/lamp@v2", "no revision 'v2'"),
        ("hf://us/lamp/nowhere", "has no model.json"),
        ("hf://us/lamp/../..", "is no address"),
        ("hf://", "is no address"),
    ],
)
def test_what_cant_be_had_is_explained(address, message, hub):
    with pytest.raises(wm.UserError, match=message):
        wm.load(address)


def test_a_broken_download_is_explained_online_and_offline_and_then_finishes(hub, monkeypatch):
    def offline(message):
        with monkeypatch.context() as patch, pytest.raises(wm.UserError, match=message):
            patch.setattr(constants, "HF_HUB_OFFLINE", True)
            Model.open("hf://us/lamp")

    offline("has not been downloaded, and HF_HUB_OFFLINE is set")
    hub.breaks = True
    with pytest.raises(wm.UserError, match=r"download of weights-.* broke off"):
        Model.open("hf://us/lamp")
    offline("only half downloaded: it lacks weights-")
    hub.breaks = False
    assert Model.open("hf://us/lamp").config.spec == toy.SPEC


def test_a_checkpoint_brings_its_starts_and_nothing_else(hub, models, monkeypatch):
    (folder := models / NEW / "csgo/model").mkdir(parents=True)
    shapes = np.load(pathlib.Path(__file__).parent / "converting/csgo-fast.npz")["shapes"]
    safetensors.numpy.save_file(seeded.seeded_tensors(json.loads(shapes.tobytes())), folder / "csgo.safetensors")
    seeded.write_spawn(folder.parent / "spawn", *seeded.SMALL_GAMES["csgo"])
    model = from_checkpoint(address := "hf://us/lamp/csgo/model/csgo.safetensors")
    assert len(model.starts) == 2 and all(each.startswith("csgo/") for each in hub.sent)
    assert model.built_on[0]["revision"] == NEW
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(from_checkpoint(address).starts, model.starts)


def test_a_recipe_keeps_an_address_as_it_is(tmp_path):
    preset = dataclasses.replace(toy.RECIPE, codec_from="hf://us/lamp@v1")
    write_preset(file := epath.Path(tmp_path / "recipe.toml"), preset, False)
    assert wm.preset(file).codec_from == "hf://us/lamp@v1"


def test_the_card_keeps_names_as_text_and_never_replaces_an_edited_one(tmp_path):
    spec = wm.Spec(12, 20, 1, 30, ["a|b`<img>\n# c", "blue"])
    origin = {"source": "hf://them/vae/inner", "revision": OLD, "sha256": "0" * 64}
    model, card = dataclasses.replace(toy.model(spec), built_on=[origin]), tmp_path / "README.md"
    model.save(epath.Path(tmp_path))
    _, front, text = card.read_text().split("---\n", 2)
    assert yaml.safe_load(front)["base_model"] == ["them/vae"] and OLD in text
    assert re.search(r"^\| Controls \| `a b <img> # c`, `blue` \|$", text, re.MULTILINE)
    dataclasses.replace(model, trained_on={"frames": 1234}).save(epath.Path(tmp_path))
    assert "1,234 frames" in card.read_text() and Model.open(tmp_path).built_on == [origin]
    card.write_text(edited := card.read_text().replace("A playable", "My"))
    model.save(epath.Path(tmp_path))
    assert card.read_text() == edited
