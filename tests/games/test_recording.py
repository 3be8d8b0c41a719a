import contextlib
import os
import pathlib
import signal

import numpy as np
import psutil
import pytest
import toy
import toy_games

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.data.store import create_store
from worldmodel.games.human import sitting
from worldmodel.games.job import Job
from worldmodel.games.recording import record, record_again, record_job
from worldmodel.recipes.doom import game as real_doom


def test_it_has_the_bundled_models_spec(doom_store, doom):
    assert doom_store.spec == doom.spec.declared()
    assert sum(len(episode.frames) for episode in doom_store) == 1024


def test_the_bot_uses_every_control_and_rests(doom_store):
    actions = np.concatenate([episode.actions[:, 0] for episode in doom_store])
    assert actions.mean(axis=0).min() > 0.01
    assert (actions.sum(axis=1) == 0).mean() > 0.05


def test_a_turn_shows_in_the_very_next_frame(doom_store):
    left, right = (doom_store.spec.controls.index(name) for name in ("left", "right"))
    expected, seen = [], []
    for episode in doom_store:
        middle = episode.frames[:, 0, 20:60].astype(np.float32)
        for before, after, action in zip(middle, middle[1:], episode.actions[:, 0], strict=False):
            errors = [np.abs(np.roll(before, shift, axis=1) - after)[:, 32:96].mean() for shift in (-7, 0, 7)]
            expected.append(action[left] - action[right])
            seen.append(np.argmin(errors) - 1)
    # Only where the turn changes would a shift of one frame show.
    changes = np.flatnonzero(np.diff(expected)) + 1
    assert len(changes) > 30
    assert np.mean(np.array(seen)[changes] == np.array(expected)[changes]) > 0.9


def test_a_recording_carried_on_equals_one_made_in_one_go(doom_store, tmp_path):
    record("doom", tmp_path, frames=256, seed=4242)
    longer = record("doom", tmp_path, frames=512, seed=4242)
    assert len(longer) == 2
    np.testing.assert_array_equal(longer[1].frames, doom_store[1].frames)
    with pytest.raises(wm.UserError, match="another recording"):
        record("doom", tmp_path, frames=1024, seed=1)


def test_stock_scenarios_record(tmp_path):
    assert "my_way_home" in real_doom.levels()
    store = record("doom", tmp_path, frames=200, seed=0, level="deadly_corridor")
    assert sum(len(episode.frames) for episode in store) == 200
    assert store[0].frames.std() > 10


@pytest.mark.slow
def test_ctrl_c_keeps_the_finished_episodes(tmp_path):
    process = toy.start_command("record", "doom", "store", "--frames", 200_000, cwd=tmp_path)
    toy.wait_until((tmp_path / "store" / "part-000000.array_record").exists)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "Finished work is kept" in errors
    assert "Traceback" not in errors
    assert len(wm.open_episodes(tmp_path / "store")[-1].frames) == 256
    assert os.listdir(tmp_path) == ["store"]


@pytest.mark.parametrize(
    ("kill", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGTERM)]
)
@pytest.mark.slow
def test_a_killed_recording_leaves_no_game_and_no_shared_memory(tmp_path, kill, number):
    (scratch := tmp_path / "scratch").mkdir()
    command = "record", "doom", "store", "--frames", 200_000, "--processes", 2
    with toy.start_command(*command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        toy.wait_until((tmp_path / "store" / "part-000001.json").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        games = [each.cmdline() for each in started if each.name() == "vizdoom"]
        names = [words[words.index("+viz_instance_id") + 1] for words in games]
        shared = [file for name in names for file in pathlib.Path("/dev/shm").glob(f"*{name}")]
        assert (len(games), len(shared)) == (2, 6)
        kill(process.pid, number)

    def is_alive(each):
        with contextlib.suppress(psutil.NoSuchProcess):
            return each.status() != psutil.STATUS_ZOMBIE

    toy.wait_until(lambda: not any(map(is_alive, started)), seconds=30)
    assert not any(file.exists() for file in shared) and not any(scratch.iterdir())
    assert len(wm.open_episodes(tmp_path / "store")) >= 2


def toy_job(name, **options):
    return Job(f"gym:toy_games:{name}-v0", seed=3, **options)


def played(store):
    return [(episode.frames.tobytes(), episode.actions.tobytes()) for episode in store]


@pytest.mark.parametrize(
    ("name", "kinds", "varying"),
    [
        ("Discrete", "choice", [0]),
        ("MultiDiscrete", "choice choice choice", [0, 2, 3]),
        ("MultiBinary", "button button button", [0, 1, 2]),
        ("Box", "stick stick stick", [0, 1, 2]),
        ("Nested", None, [0, 1, 2, 3]),
    ],
)
def test_each_frame_of_a_gymnasium_game_shows_the_action_stored_before_it(tmp_path, name, kinds, varying):
    store = record_job(toy_job(name), tmp_path, 700, processes=1)
    assert (store.spec.width, store.spec.height, store.spec.fps, sum(store.reader.lengths)) == (40, 24, 50, 700)
    found = {control.name: control.kind for control in store.spec.control_details}
    nested = {"jump": "button", "arm_0": "choice", "arm_1_0": "stick", "arm_1_1": "stick"}
    assert " ".join(found.values()) == kinds if kinds else found == nested
    for episode in store:
        shown = toy_games.shown(episode)[1:]
        np.testing.assert_array_equal(shown[:, 1:][:, varying], episode.actions[:, 0])
        np.testing.assert_array_equal(shown[:, 0], episode.extras["rewards"])
    assert np.concatenate([episode.actions for episode in store]).std(axis=0).min() > 0.2


@pytest.mark.slow
def test_a_policys_recording_depends_on_neither_processes_nor_stops(tmp_path):
    job = toy_job("Discrete", policy="toy_games:Counting")
    whole = record_job(job, tmp_path / "whole", 2000, processes=1)
    mid_run = next(index for index, note in enumerate(whole.reader.notes) if "piece" in note)
    record_job(job, tmp_path / "resumed", sum(whole.reader.lengths[:mid_run]), processes=1)
    assert played(record_job(job, tmp_path / "resumed", 2000, processes=3)) == played(whole)
    assert (whole[0].actions[::3] == 2).all()


def test_a_second_sitting_is_refused_while_the_first_plays(tmp_path):
    job = toy_job("Discrete", is_human=True)
    with sitting(job, tmp_path, None), pytest.raises(wm.UserError, match="Another command is writing"):
        sitting(job, tmp_path, None).__enter__()


def test_atari_has_named_buttons_that_move_the_paddle(tmp_path):
    main(["record", "gym:ALE/Breakout-v5", str(tmp_path), "--frames", "200", "--variables", "lives"])
    store = wm.open_episodes(tmp_path)
    assert str(store.spec) == "160×210, 1 player(s), 15 fps, left, right, fire, and the variables lives"
    episode = store[0]
    assert episode.extras["lives"][0] == 5 and set(np.diff(episode.extras["lives"][:, 0])) == {0, -1}
    moves = np.diff((episode.frames[:, 0, 190, 8:, 0] > 100).argmax(axis=1))
    assert moves[episode.actions[:, 0, 0] == 1].mean() < -1 < 1 < moves[episode.actions[:, 0, 1] == 1].mean()


def test_variables_are_taken_from_a_games_info(tmp_path):
    main(["record", "gym:toy_games:Discrete-v0", str(tmp_path), "--frames", "30", "--variables", "step=position"])
    store = wm.open_episodes(tmp_path)
    assert store.spec.variable_details == (wm.Variable("step", "position"),)
    np.testing.assert_array_equal(store[0].extras["step"], toy_games.shown(store[0])[:, :1])


def test_a_store_that_was_begun_with_no_variables_goes_on_without_them(tmp_path):
    job = Job("gym:ALE/Breakout-v5", 0, variables="lives")
    with job.launch() as game:
        create_store(tmp_path, game.spec.with_variables(()), job.source)
    assert sum((store := record_job(job, tmp_path, 20)).reader.lengths) == 20 and not store.spec.variables


def test_a_policy_in_a_file_balances_the_pole_at_another_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my player.py").write_text("def policy(seen):\n    return seen[2] + seen[3] > 0\n")
    main(["record", "gym:CartPole-v1", "store", "--frames", "60", "--size", "75x50", "--policy", "my player.py"])
    (episode,) = wm.open_episodes("store")
    assert episode.frames.shape == (60, 1, 50, 75, 3)
    assert (episode.frames[0] != episode.frames[-1]).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gym:CartPol-v1", "no game 'CartPol-v1'.*Did you mean"),
        ("gym:toy_games:Text-v0", "kind Text can't be controls"),
        ("gym:toy_games:Discrete-v0 --variables lives", "'lives' is not. .* gave: step"),
        ("gym:toy_games:Blind-v0", "rgb_array"),
        ("gym:no_such_module:Game-v0", "No module named 'no_such_module'"),
        ("gym:toy_games:Discrete-v0 --policy toy_games", "no function or class called 'policy'"),
        ("gym:toy_games:Discrete-v0 --policy missing.py", "missing.py"),
        ("gym:toy_games:Discrete-v0 --policy toy_games:too_large", r"chose 7 .* takes Discrete\(4"),
        ("gym:toy_games:Discrete-v0 --policy toy_games:broken", "ZeroDivisionError.*toy_games.py line"),
        ("gym:toy_games:Discrete-v0 --processes 0", "--processes must be"),
        ("gym:CartPole-v1 --size 9000x9000", "can't be recorded"),
        ("gym:CartPole-v1 --human --policy mine.py", "you are the player"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_store(tmp_path, arguments, message):
    game, *flags = arguments.split()
    with pytest.raises(SystemExit, match=message):
        main(["record", game, str(tmp_path / "store"), *flags])
    assert not (tmp_path / "store").exists()


def test_a_file_never_names_a_module_to_run(tmp_path):
    with pytest.raises(wm.UserError, match="not run unasked"):
        record_again(toy_job("Discrete").source, tmp_path, 10, seed=0)
