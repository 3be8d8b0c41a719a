import asyncio
import dataclasses
import json
import os
import pathlib
import types

import aiohttp
import echo
import numpy as np
import pytest
import toy
from guests import OTHER_ROOM, ROOM, Guest, comes_to, engine, metric, scenario, serving

import worldmodel as wm
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.play import lobby, snapshots, visitor
from worldmodel.play.access import Access
from worldmodel.play.model_server import Served
from worldmodel.play.service import Service
from worldmodel.play.snapshots import Snapshots, identity
from worldmodel.play.world import Switches

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lobby, "SNAPSHOT_SECONDS", 0.02)
    monkeypatch.setattr(visitor, "PENALTY_SECONDS", 0.1)


def test_off_loopback_there_is_a_token_unless_the_server_is_public():
    assert Access.on("127.0.0.1") == Access.on("::1") == Access()
    made_up = {Access.on(address).token for address in ("0.0.0.0", "::", "192.0.2.1")}
    assert [len(token) for token in made_up] == [32] * 3
    assert Access.on("0.0.0.0", TOKEN + "\n").token == TOKEN
    assert Access.on("0.0.0.0", is_public=True).token == ""
    for token, is_public, reason in [("", False, "16 characters"), (TOKEN, True, "Leave one")]:
        with pytest.raises(wm.UserError, match=reason):
            Access.on("0.0.0.0", token, is_public)


@scenario
async def test_the_token_guards_all_but_the_page_and_its_health():
    async with serving(Access(TOKEN)) as client:
        for path in ("/play", "/rooms", "/metrics"):
            for wrong in ("", "é", TOKEN[:-1]):
                assert (await client.get(path, params={"token": wrong})).status == 401
        for path in ("/", "/healthz"):
            assert (await client.get(path)).status == 200
        assert (await client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"})).status == 200
        assert (await Guest.of(client, token=TOKEN)).news["seats"] == [0]
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await client.ws_connect("/play", params={"token": TOKEN}, origin="https://elsewhere.example")


@pytest.mark.parametrize(("access", "status"), [(Access(), 403), (Access(is_public=True), 200)])
@scenario
async def test_with_no_token_another_name_for_the_server_needs_public(access, status):
    async with serving(access) as client:
        assert (await client.get("/rooms", headers={"Host": "game.example"})).status == status
        assert (await client.get("/rooms", headers={"Host": "[::1]:80"})).status == 200


@scenario
async def test_metrics_and_health(monkeypatch):
    async with serving() as client:
        player, _never_reads = await Guest.of(client), await Guest.of(client)
        await player.hold(brake=1)
        await player.comes_to_see("brake", "", 12)
        assert await metric(client, "dropped_frames_total") >= 7
        assert await metric(client, "tick_seconds_count") >= 12
        assert [await metric(client, name) for name in ("latency_seconds_count", "rooms", "connections")] == [1, 1, 2]
        monkeypatch.setattr("worldmodel.play.model_server.STALLED_SECONDS", -1)
        assert (await client.get("/healthz")).status == 503


@scenario
async def test_a_server_is_unhealthy_when_any_of_its_models_stalls(monkeypatch):
    other = Service.of(engine(), at_first=Switches(), fps=0.001, batch=4)
    async with serving(others={"other": Served(other)}) as client:
        assert (await client.get("/healthz")).status == 200
        monkeypatch.setattr("worldmodel.play.model_server.STALLED_SECONDS", 0.3)
        await asyncio.sleep(0.4)
        assert (await client.get("/healthz")).status == 503


@pytest.mark.parametrize(
    ("what", "send"),
    [
        ("faulty messages", lambda socket: socket.send_str("junk")),
        ("bytes", lambda socket: socket.send_str('{"type": "shown"}' + " " * 16000)),
        ("50 messages", lambda socket: socket.ping()),
    ],
)
@scenario
async def test_a_flood_is_cut_off_and_the_room_plays_on(what, send, monkeypatch):
    async with serving() as client:
        player, rude = await Guest.of(client), await Guest.of(client)
        await player.send("pause", paused=True)
        monkeypatch.setitem(visitor.MOST_IN_A_SECOND, "messages", 50)
        # On a busy machine, a shorter one resets the connection before the reason is read.
        monkeypatch.setattr(visitor, "PENALTY_SECONDS", 2.0)
        for _ in range(110 if "messages" in what else 40):
            await send(rude.socket)
        await comes_to(client, "refused_total", lambda count: count == 1)
        while "a second" not in (reason := await rude.error()):
            pass
        assert what in reason
        await player.send("pause", paused=False)
        await player.hold(brake=1)
        await player.comes_to_see("brake", "")


@scenario
async def test_a_server_that_drains_loses_no_frame(tmp_path):
    async with serving(snapshots=Snapshots(tmp_path, "echo")) as client:
        player = await Guest.of(client, name="Ada", seats="1")
        await player.comes_to_see("", "", 5)
        stopping = asyncio.create_task(client.server.close())
        while "message" not in player.news:
            if data := await player.receive():
                player.number = visitor.FRAME_HEADER.unpack_from(data)[0]
        assert (await player.socket.receive()).data == aiohttp.WSCloseCode.SERVICE_RESTART
        await stopping
    async with serving(snapshots=Snapshots(tmp_path, "echo")) as client:
        back = await Guest.of(client, key=player.news["key"])
        assert back.news["room"]["seats"] == [None, {"name": "Ada", "state": "playing"}]
        assert (await back.sees())[2] == back.number + 1 > player.number + 1
    async with serving(snapshots=Snapshots(tmp_path, "another model")) as client:
        assert (await (await Guest.of(client)).sees())[2] == 1


@scenario
async def test_a_room_follows_its_newcomers_to_a_second_server(tmp_path):
    async with (
        serving(snapshots=Snapshots(tmp_path, "echo")) as one,
        serving(snapshots=Snapshots(tmp_path, "echo")) as two,
    ):
        first = await Guest.of(one)
        while not list(tmp_path.glob("*/*.safetensors")):
            await first.sees()
        second = await Guest.of(two)
        assert (second.news["seats"], (await second.sees())[2] > 1) == ([1], True)
        assert "moved" in await first.error()
        assert (await Guest.of(two, key=first.news["key"])).news["seats"] == [0]
        assert (await metric(one, "rooms"), await metric(one, "snapshot_failures_total")) == (0, 0)


@scenario
async def test_failing_storage_stops_no_play_and_a_closed_room_leaves_no_file(tmp_path, monkeypatch, capsys):
    async with serving(snapshots=(store := Snapshots(tmp_path, "echo"))) as client:
        damaged = tmp_path / "echo" / f"{OTHER_ROOM}.safetensors"
        damaged.write_bytes(b"half a file")
        assert "can't be read" in await (await Guest.of(client, OTHER_ROOM)).error()
        blocked = tmp_path / "echo" / f"{ROOM}.safetensors.{store._server.decode()}.partial"
        blocked.mkdir()
        player = await Guest.of(client)
        await comes_to(client, "snapshot_failures_total", lambda count: count > 2)
        await player.hold(brake=1)
        await player.comes_to_see("brake", "")
        blocked.rmdir()
        while not blocked.with_name(f"{ROOM}.safetensors").exists():
            await player.sees()
        monkeypatch.setattr(lobby, "EMPTY_ROOM_SECONDS", 0)
        await player.socket.close()
        while list(damaged.parent.iterdir()) != [damaged]:
            await asyncio.sleep(0.01)
    assert capsys.readouterr().err.count("warning") == 1


def test_two_servers_may_write_a_room_at_the_same_moment(tmp_path, monkeypatch):
    old, new = Snapshots(tmp_path, "echo"), Snapshots(tmp_path, "echo")
    path_class = type(old._file(ROOM))
    replace = path_class.replace

    def overtaken(draft, target):
        monkeypatch.undo()
        new.write(ROOM, {}, {"keys": np.arange(9)})
        return replace(draft, target)

    monkeypatch.setattr(path_class, "replace", overtaken)
    old.write(ROOM, {}, {"keys": np.arange(4)})
    assert len(new.read(ROOM)[1]["keys"]) == 4


def test_a_snapshot_is_checked_and_an_abandoned_one_is_swept_up(tmp_path, monkeypatch):
    store = Snapshots(tmp_path, "echo")
    for room in (ROOM, OTHER_ROOM):
        store.claim(room)
        store.write(room, {}, {"keys": np.arange(4)})
    (tmp_path / "echo/notes.txt").write_text("not ours")
    for file in (tmp_path / "echo").iterdir():
        if file.name != f"{ROOM}.safetensors":
            os.utime(file, (1, 1))
    (undated := tmp_path / "echo" / f"{'c' * 32}.safetensors").touch()
    os.utime(undated, (0, 0))
    store = Snapshots(tmp_path, "echo")
    assert sorted(os.listdir(tmp_path / "echo")) == [f"{ROOM}.owner", f"{ROOM}.safetensors", undated.name, "notes.txt"]
    file = tmp_path / "echo" / f"{ROOM}.safetensors"
    file.write_bytes(file.read_bytes().replace(np.arange(4).tobytes(), np.ones(4, int).tobytes()))
    with pytest.raises(wm.UserError, match="damaged"):
        store.read(ROOM)
    monkeypatch.setattr(snapshots, "FORMAT_VERSION", 0)
    with pytest.raises(wm.UserError, match="format version 1"):
        store.read(ROOM)


def test_other_weights_or_passes_make_another_model(monkeypatch):
    model = echo.model()
    retrained = dataclasses.replace(model, parts=toy.shaken(model.parts))
    assert len({identity(model, 1), identity(model, 1), identity(model, 2), identity(retrained, 1)}) == 3


def test_a_models_snapshots_are_looked_for_where_the_first_release_put_them():
    assert identity(Model.open("doom-wham"), 1).startswith("1e9876c2802a090b")
    # That release's race had a DiT, an agent, rewards and prompts. Its weights are no longer here.
    config = ModelConfig.from_json(json.loads(pathlib.Path(__file__).with_name("race-0.1.json").read_text()))
    digest = "3639c3ae9b4e55d94122d872e23d2f495f2b6787d4e2b75dccd00daf25802a68"
    assert identity(types.SimpleNamespace(config=config, digest=lambda: digest), 1).startswith("19d789219c4270bf")
