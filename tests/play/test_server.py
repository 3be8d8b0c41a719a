import asyncio
import contextlib
import json

import aiohttp
import numpy as np
import pytest
import simplejpeg
import toy
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.engine.speculation import Speculator, as_arrays
from worldmodel.play import messages, server
from worldmodel.play.clock import Clock
from worldmodel.play.inputs import Inputs
from worldmodel.play.link import FIRST_WINDOW
from worldmodel.play.model_server import MAX_MESSAGE_BYTES
from worldmodel.play.service import Service
from worldmodel.play.visitor import FRAME_HEADER, MOST_IN_A_SECOND


@pytest.fixture(scope="module")
def lamp(lamp_run):
    return wm.load(lamp_run)


def against(engine, scenario, **options):
    async def run():
        app = server.make_app(Service.of(engine, **options))
        async with TestClient(TestServer(app, host="127.0.0.1")) as client, asyncio.timeout(60):
            await scenario(client)

    asyncio.run(run())


async def join(client):
    socket = await client.ws_connect("/play")
    assert (await socket.receive_json())["spec"]["width"] == 20
    return socket


async def next_frame(socket, after_input=0):
    """The number and the lamps of the first frame that the input with this id has shaped."""
    while True:
        if not isinstance(data := (await socket.receive()).data, bytes):
            assert json.loads(data)["type"] == "room"
            continue
        await socket.send_json({"type": "shown"})
        number, input_id, *_ = FRAME_HEADER.unpack_from(data)
        if input_id >= after_input:
            return number, toy.lamps(simplejpeg.decode_jpeg(data[FRAME_HEADER.size :])).tolist()


async def next_error(socket):
    while (received := await socket.receive()).type is aiohttp.WSMsgType.BINARY or received.json()["type"] == "room":
        pass
    return received.json()["message"]


@given(st.lists(st.lists(st.booleans(), max_size=4), max_size=8))
def test_a_frame_gets_what_is_held_or_was_pressed_since_the_last(changes_by_frame):
    inputs, held = Inputs(toy.SPEC), False
    for frame, changes in enumerate(changes_by_frame):
        pressed = False
        for now in changes:
            inputs.hold(toy.SPEC.action(red=now))
            pressed, held = pressed or (now and not held), now
        assert inputs.place(frame, frame) == frame
        assert inputs.at(frame).tolist() == [held or pressed, 0]


@given(st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=40))
def test_inputs_bring_frames_forward_but_never_speed_the_game_up(waits_for_input):
    clock, now = Clock(fps=10, now=0), 0.0
    clock.tick(now)
    for frame, wait in enumerate(waits_for_input, 1):
        before, now = now, max(clock.earliest, min(clock.latest, now + (1 if wait is None else wait / 10)))
        clock.tick(now)
        assert frame - 1.001 <= 10 * now <= frame + 0.001
        assert now - before < 0.116


def test_a_tap_shorter_than_a_frame_counts_once(lamp):
    async def scenario(client):
        socket = await join(client)
        await socket.send_json({"type": "input", "id": 1, "controls": {"red": 1}})
        await socket.send_json({"type": "input", "id": 2, "controls": {}})
        assert (await next_frame(socket, after_input=1))[1] == [True, False]
        assert (await next_frame(socket, after_input=2))[1] == [False, False]

    against(lamp, scenario)


@pytest.mark.slow
def test_under_a_split_layout_each_frame_still_answers_its_own_input(lamp_run):
    async def scenario(client):
        socket = await join(client)
        for number, red in enumerate([1, 0, 1], 1):
            await socket.send_json({"type": "input", "id": number, "controls": {"red": red, "blue": 1 - red}})
            assert (await next_frame(socket, number))[1] == [red, 1 - red]

    against(wm.load(lamp_run, "seq=2+space=1"), scenario)


def test_a_world_is_the_same_alone_in_a_batch_and_after_moving_to_another_layout(lamp, lamp_run):
    plain, split = Speculator(lamp, 0), Speculator(wm.load(lamp_run, "data=2,seq=2"), 0)
    script = np.random.default_rng(0).integers(0, 2, (6, 3, 2)).astype(np.float32)
    alone = [plain.start(seed) for seed in range(3)]
    together = [split.put_back(as_arrays(moment), like=split.start(0)) for moment in alone]
    for actions, playing in zip(script, [[0, 1, 2], [0, 1, 2], [2, 0], [1, 0], [0, 2], [1, 2, 0]], strict=True):
        outcomes = split.play_together(
            [together[n] for n in playing], list(actions[playing]), [False] * len(playing), 4
        )
        for number, (moment, frames, *_) in zip(playing, outcomes, strict=True):
            alone[number], expected, *_ = plain.play(alone[number], [actions[number]], extrapolates=False)[0]
            together[number] = moment
            np.testing.assert_allclose(np.int16(frames)[moment.world], np.int16(expected)[0], atol=1)
    for moved, stayed in zip(together, alone, strict=True):
        back = as_arrays(plain.put_back(as_arrays(moved), like=plain.start(0)))
        for name, array in as_arrays(stayed).items():
            np.testing.assert_allclose(back[name], array, rtol=0, atol=1e-3)


def test_two_sockets_have_two_worlds_and_a_disconnect_leaves_no_key_held(lamp):
    async def scenario(client):
        first, second = await join(client), await join(client)
        await first.send_json({"type": "input", "id": 1, "controls": {"red": 1}})
        await second.send_json({"type": "input", "id": 1, "controls": {"blue": 1}})
        assert (await next_frame(first, 1))[1] == [True, False]
        assert (await next_frame(second, 1))[1] == [False, True]
        await first.close()
        assert (await next_frame(await join(client)))[1] == [False, False]

    against(lamp, scenario)


def test_a_slow_client_gets_the_newest_frame_and_holds_nobody_up(lamp):
    async def scenario(client):
        slow, quick = await join(client), await join(client)
        while (await next_frame(quick))[0] < 30:
            pass
        numbers = [(await next_frame(slow))[0] for _ in range(FIRST_WINDOW + 1)]
        assert numbers[-2] < 10 < numbers[-1]

    against(lamp, scenario)


def test_a_paused_world_stands_still(lamp):
    async def scenario(client):
        paused, other = await join(client), await join(client)
        await paused.send_json({"type": "pause", "paused": True})
        while (await next_frame(other))[0] < 30:
            pass
        await paused.send_json({"type": "pause", "paused": False})
        await paused.send_json({"type": "input", "id": 1, "controls": {}})
        assert (await next_frame(paused, 1))[0] < 15

    against(lamp, scenario)


def test_each_malformed_message_gets_one_answer_and_play_goes_on(lamp):
    cases = {
        "{": "not valid JSON",
        "[" * 9000: "not valid JSON",
        "[]": "A message must be",
        '{"type": "dance"}': "A message must be",
        '{"type": "pause", "paused": "yes"}': "A message must be",
        '{"type": "input", "controls": {"self": 1}}': "Unknown control 'self'",
        '{"type": "input", "controls": {"red": NaN}}': "finite number",
        '{"type": "input", "id": -1, "controls": {}}': "id must be",
        '{"type": "switches", "extrapolate": false, "speculate": true}': "no speculate switch",
        b"\0": "not binary",
    }

    async def scenario(client):
        socket = await join(client)
        for sent, expected in cases.items():
            await (socket.send_str(sent) if isinstance(sent, str) else socket.send_bytes(sent))
            assert expected in await next_error(socket)
        await socket.send_json({"type": "input", "id": 1, "controls": {"blue": 1}})
        await socket.send_json({"type": "shown"})
        assert (await next_frame(socket, 1))[1] == [False, True]

    against(lamp, scenario)


JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from(["red", "blue", "?"]), JSON), JSON)
def test_any_input_is_either_valid_or_explained(controls, input_id):
    with contextlib.suppress(wm.UserError):
        message = messages.parse(json.dumps({"type": "input", "id": input_id, "controls": controls}), toy.SPEC)
        assert np.all((message.action >= 0) & (message.action <= 1))
        FRAME_HEADER.pack(0, message.id, 0)


def test_limits(lamp, monkeypatch):
    monkeypatch.setattr("worldmodel.play.model_server.MAX_CONNECTIONS", 2)
    monkeypatch.setattr("worldmodel.play.visitor.PENALTY_SECONDS", 0.1)
    monkeypatch.setitem(MOST_IN_A_SECOND, "messages", 5)

    async def scenario(client):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await client.ws_connect("/play", origin="http://elsewhere.example")
        wordy, chatty = await join(client), await join(client)
        assert "full" in await next_error(await client.ws_connect("/play"))
        for _ in range(20):
            await chatty.send_json({"type": "pause", "paused": True})
        assert "messages a second" in await next_error(chatty)
        await wordy.send_str(" " * (MAX_MESSAGE_BYTES + 1))
        while (received := await wordy.receive()).type is aiohttp.WSMsgType.BINARY:
            pass
        assert received.data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG

    against(lamp, scenario)
