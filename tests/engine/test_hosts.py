"""Playing and measuring a model whose layout spans real processes."""

import asyncio
import contextlib
import dataclasses
import gc
import json
import os
import re
import signal
import threading
import time

import aiohttp
import jax
import numpy as np
import pod
import pytest
import toy
from etils import epath
from guests import OTHER_ROOM, ROOM, Guest

import worldmodel as wm
from parallel import hosts
from parallel.feed import CHUNK_BYTES, Feed
from worldmodel import cli
from worldmodel.engine import placing
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.engine.program import Program
from worldmodel.engine.state import State
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.prompts import PromptsConfig
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.play import ahead
from worldmodel.play.visitor import FRAME_HEADER, GUESSED, SKIPPED

pytestmark = pytest.mark.slow
WIDE, BY_DATA = "seq=4,space=4", "data=2,seq=2,space=2"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With every part that a model can have, and a key head for each device."""
    dit = dataclasses.replace(toy.DIT, layers=1, flow_after=0, width=32, heads=4, kv_heads=4, sampling_steps=1)
    heads = dict(
        predictor=toy.PREDICTOR, guesser=toy.GUESSER, scorekeeper=RewardModelConfig(8), agent=AgentConfig(8, 2)
    )
    heads["prompts"] = PromptsConfig("/", 4, 2, ("night",))
    fresh, folder = Model.untrained(ModelConfig(toy.SPEC, toy.CODEC, dit, heads), 0), tmp_path_factory.mktemp("model")
    networks = toy.shaken(fresh.parts)
    networks["guesser"].choices.set_value(np.zeros((5, 2), np.float32))
    networks["agent"].choices.set_value(np.float32([[1, 0], [0, 1]]))
    dataclasses.replace(fresh, parts=networks, trained_on={"source": {}}).save(epath.Path(folder))
    return folder


def two_hosts(folder, *flags, **options):
    return pod.running(folder, 2, *flags, "--devices", 2, **{"main": cli.main} | options)


@contextlib.contextmanager
def serving(folder, model, layout, *flags, **options):
    with two_hosts(folder, "serve", model, "--port", 0, "--layout", layout, *flags, **options) as team:
        toy.wait_until(lambda: "Play at" in team[0].output() or not team[0].process.is_alive())
        address = re.search(r"Play at (\S+)", team[0].output())
        assert address, team[0].output() + team[1].output()
        yield team, address[1]


def visit(address, visitor):
    async def visiting():
        async with aiohttp.ClientSession(address) as client:
            return await asyncio.wait_for(visitor(client), 300)

    return asyncio.run(visiting())


async def frame_of(guest):
    while not (data := await guest.receive()):
        pass
    await guest.send("shown")
    return *FRAME_HEADER.unpack_from(data), data[FRAME_HEADER.size :]


def assert_all_end(team, status, words=""):
    outputs = [(host.status(), host.output()) for host in team]
    assert all(code == status and words in text and "Traceback" not in text for code, text in outputs), outputs


def uncompressed():
    """JPEG can turn a difference of one grey level into several."""
    ahead.as_jpeg = np.ndarray.tobytes


def test_two_hosts_serve_one_devices_frames(doom, tmp_path):
    moves = [{}, {"forward": 1}, {"left": 1, "forward": 1}]

    async def play(client):
        guest, frames = await Guest.of(client), []
        for move in [*moves[1:], None]:
            while sum(each[1] == guest.inputs for each in frames) < 4:
                frames.append(await frame_of(guest))
            if move:
                await guest.hold(**move)
        return frames

    with serving(tmp_path, "doom", WIDE, prepare=uncompressed) as (team, address):
        frames = visit(address, play)
        assert "Play at" not in team[1].output() and "4 × cpu on 2 hosts" in team[1].output()
        os.kill(team[0].process.pid, signal.SIGINT)
        assert_all_end(team, 0)
    assert [each[0] for each in frames] == list(range(len(frames)))
    alone = toy.play(doom, doom.reset(), [doom.spec.action(**moves[each[1]]) for each in frames])[0]
    served = np.frombuffer(b"".join(each[-1] for each in frames), np.uint8).reshape(alone.shape)
    print("The largest difference is", difference := np.abs(served - alone).max())
    assert difference <= 2


def counting():
    """Prints what a host holds, and what the coordinator does, on each SIGUSR1."""

    def count(*_):
        states = sum(isinstance(each, State) for each in gc.get_objects())
        keys = len(hosts.client().key_value_dir_get_bytes("worldmodel/feed-0"))
        print(f"holds {states} {keys}", flush=True)

    signal.signal(signal.SIGUSR1, count)


def held_by(host):
    before = host.output().count("holds")
    os.kill(host.process.pid, signal.SIGUSR1)
    toy.wait_until(lambda: host.output().count("holds") > before)
    return list(map(int, host.output().split()[-2:]))


def test_all_that_the_page_does_works_and_a_signal_to_a_follower_saves_the_rooms(model, tmp_path):
    async def play(client):
        guest = await Guest.of(client)
        seat, picture = {"room": ROOM, "key": guest.news["key"]}, toy.png(toy.episode(0, 2).frames[1, 0])

        async def until(condition):
            while not condition(frame := await frame_of(guest)):
                pass
            return frame

        async def play_on(frames=20):
            for _ in range(frames):
                await frame_of(guest)

        for flag, switches in ((SKIPPED, (True, False)), (GUESSED, (False, True))):
            await guest.send("switches", extrapolate=switches[0], speculate=switches[1])
            await until(lambda frame: frame[3] & flag)  # noqa: B023
        await guest.send("switches", extrapolate=True, speculate=False, autopilot=True)
        for route, query, content in (
            ("prompt", {}, b"night"),
            ("picture", {}, picture),
            ("picture", {"x": 5, "y": 5}, picture),
        ):
            while (status := (await client.post(f"/{route}", params=seat | query, data=content)).status) == 429:
                await play_on(1)
            assert status == 204
            await play_on()
        for kind, fields in (("rewind", {"seconds": 1}), ("reset", {})):
            await guest.send(kind, **fields)
            await play_on()
        others = [await Guest.of(client, digit * 32, **{"from": ROOM, "back": 1}) for digit in "bcd"]
        for other in others:
            await frame_of(other)
        await play_on()
        return seat["key"], (await frame_of(guest))[0]

    async def come_back(client):
        return (await frame_of(await Guest.of(client, key=key)))[0]

    flags = "--snapshots", tmp_path / "rooms", "--batch", 4
    with serving(tmp_path, model, BY_DATA, *flags, prepare=counting) as (team, address):
        key, last = visit(address, play)
        time.sleep(2.5)
        (leaders, _), (followers, keys) = map(held_by, team)
        assert followers <= leaders < last / 2 and keys <= 4
        team[1].process.terminate()
        assert_all_end(team, 0)
    assert f"{OTHER_ROOM}.safetensors" in [file.name for file in (tmp_path / "rooms").rglob("*")]
    with serving(tmp_path, model, WIDE, *flags[:2]) as (team, address):
        assert visit(address, come_back) > last
        for host in team:
            host.process.terminate()
        assert_all_end(team, 0)
    assert "warning" not in team[0].output()


def test_bench_and_eval(model, lamp_store, tmp_path):
    flags = "--layout", WIDE, "--count", 8, "--speculate", 1, "--beside", model, "--no-plain", "--json"
    with two_hosts(tmp_path, "bench", model, *flags, prepare=briefly) as team:
        assert_all_end(team, 0)
    result = json.loads(re.search(r"^\{.*^\}", team[0].output(), re.DOTALL | re.MULTILINE)[0])
    assert (result["layout"], result["frames"], len(result["latency"])) == (WIDE, 8, 2)
    assert "fps" not in team[1].output()

    flags = "eval", model, "--data", lamp_store.path, "--clips", 2, "--long-play", 0, "--extrapolate", 1, "--out"
    with two_hosts(tmp_path, *flags, tmp_path / "two", "--layout", BY_DATA) as team:
        assert_all_end(team, 0)
    cli.main([*map(str, flags), str(tmp_path / "one")])
    ours, theirs = (np.load(tmp_path / name / "rollouts.npz")["generated"].astype(int) for name in ("one", "two"))
    assert np.abs(ours - theirs)[:, :8].max() <= 2


def briefly():
    from worldmodel.evaluation import bench

    bench.SECONDS = 1


def played(model, layouts):
    """A user's program, which moves its worlds through these layouts."""
    engines = [wm.load(model, layout, extrapolate=0.5) for layout in layouts]
    state, seen = engines[0].reset(worlds=3, seed=1), []
    for engine in engines:
        state, frames = engine.step(engine.prompt(state, "night"), jax.numpy.ones(2))
        state, frames = engine.step(state, engine.suggest(state))
        seen += [frames, state.skipped, engine.score(state)[0]]
    world = wm.Timeline(engines[0])
    world.step([1, 0])
    (_, last), _ = wm.rollout(engine, state, frames, lambda *_: np.float32([0, 1]), jax.random.key(0), 2)
    return np.concatenate([np.ravel(np.asarray(each, float)) for each in (*seen, last, world.branch(1).step([0, 1]))])


def as_a_user(flags):
    """With nothing but the variables that Slurm sets."""
    model, out, *_, address, _, count, _, number = flags
    jax.config.update("jax_num_cpu_devices", 2)
    os.environ |= dict(SLURM_JOB_ID="1", SLURM_STEP_NODELIST="localhost", SLURM_NTASKS=count, SLURM_PROCID=number)
    os.environ |= dict(SLURM_LOCALID="0", JAX_COORDINATOR_ADDRESS=address, JAX_COORDINATOR_BIND_ADDRESS=address)
    np.save(f"{out}/{number}.npy", played(model, [WIDE, None, BY_DATA]))
    for layout, message in (("seq=2+space=2", "can't span hosts"), ("seq=3", "must use them all")):
        with pytest.raises(wm.UserError, match=message):
            wm.load(model, layout)
    with pytest.raises(wm.UserError, match="different models"):
        wm.create("tiny", WIDE, seed=int(number))


def test_a_users_program_reads_the_same_frames_on_every_host(model, tmp_path):
    with two_hosts(tmp_path, model, tmp_path, main=as_a_user) as team:
        alone = played(model, [None] * 3)
        assert_all_end(team, 0)
    for number in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{number}.npy"), alone, atol=2)


def failing_on_the_second_host():
    def branch(self, *arguments):
        raise OSError("No space left")

    def soon():
        toy.wait_until(lambda: hosts.client())
        if hosts.index():
            Program.switched = branch

    threading.Thread(target=soon).start()


def with_another_jax_on_the_second_host():
    placing.versions = lambda: [f"jax 0.1{hosts.index()}.0"]


@pytest.mark.parametrize(
    ("flags", "prepare", "words"),
    [
        (["--port", 70000], int, "The port must be"),
        (["--port", 0], failing_on_the_second_host, "No space left"),
        (["--port", 0], with_another_jax_on_the_second_host, "Host 0 has jax 0.10.0, and host 1 has jax 0.11.0"),
    ],
)
def test_one_hosts_mistake_ends_both_in_its_words(flags, prepare, words, model, tmp_path):
    with two_hosts(tmp_path, "serve", model, "--layout", WIDE, *flags, prepare=prepare) as team:
        assert_all_end(team, 1, words)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_dead_host_ends_the_other(lost, model, tmp_path):
    with serving(tmp_path, model, WIDE) as (team, address):

        async def play(client):
            await frame_of(guest := await Guest.of(client))
            team[lost].process.kill()
            async for _ in guest.socket:
                pass

        visit(address, play)
        assert team[1 - lost].status() not in (0, None)
    # JAX itself ends a process that loses the coordinator. So it does the first host, unless Gloo notices sooner.
    endings = ["another task died", "error: Another host has stopped"][: lost + 1]
    assert any(words in team[1 - lost].output() for words in endings)


def with_a_cache_on_each_hosts_own_disk(flags):
    """The same name leads to another folder."""
    os.makedirs(own := f"{flags[0]}/disk-{flags[-1]}")
    os.chdir(own)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = "cache"
    jax.config.update("jax_compilation_cache_dir", "cache")
    cli.main(flags[1:])


def test_a_cache_that_the_hosts_do_not_share_is_not_used_and_a_small_layout_runs_on_the_first(model, tmp_path):
    flags = tmp_path, "bench", model, "--count", 5, "--no-plain", "--layout", "seq=1+space=1"
    with two_hosts(tmp_path, *flags, main=with_a_cache_on_each_hosts_own_disk) as team:
        assert_all_end(team, 0, "Using 2")
    assert "no compiled program is kept" in team[0].output() and "fps" in team[0].output()
    assert not list(tmp_path.glob("disk-*/cache/*"))


def fed(flags):
    *_, address, _, count, _, number = flags
    hosts.join(address, int(count), int(number))
    feed, rng = Feed(), np.random.default_rng(0)
    for message in (rng.bytes(size) for size in (0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 80 * CHUNK_BYTES)):
        assert feed.send(message) is None if hosts.index() == 0 else feed.receive() == message
    assert [hosts.from_first("topic", lambda turn=turn: f"{number} {turn}") for turn in range(2)] == ["0 0"] * 2
    with pytest.raises((ZeroDivisionError, RuntimeError), match="by zero"):
        hosts.from_first("failing", lambda: str(1 / 0))
    hosts.exchange()
    print("All agreed.", flush=True)


def test_the_others_get_the_first_hosts_messages_of_any_size_and_its_first_answer(tmp_path):
    with two_hosts(tmp_path, main=fed) as team:
        assert_all_end(team, 0, "All agreed.")
