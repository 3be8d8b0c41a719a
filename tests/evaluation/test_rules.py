"""A user's own rules, in `eval`."""

import json

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.core.errors import UserError
from worldmodel.engine.players import PLAYERS
from worldmodel.evaluation.judging import event_counts, judged
from worldmodel.evaluation.rules import kept

RULES = """
import numpy as np
import toy

def rules(frames, actions):
    return {
        "the lamp shows the last key": (toy.lamps(frames[1:, 0]) == actions[:, 0]).all(axis=-1),
        "the last frame is never reached": np.arange(len(frames)) < len(frames) - 1,
    }
"""
# The second is wrong on purpose.
EVENTS = """
import toy
import worldmodel as wm

def rules(frames, actions):
    red, blue = toy.lamps(frames[1:, 0]).T
    pressed = actions[:, 0, 0] > 0
    return {"red lights": wm.Event(pressed, red, within=0), "blue lights": wm.Event(pressed, blue, within=0)}
"""


@pytest.fixture(scope="module")
def lamp_engine(lamp_run):
    return wm.load(lamp_run)


def test_eval_reports_each_rule_and_clean_rollouts(lamp_run, lamp_store, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(RULES)
    flags = ["--clips", "2", "--long-play", "0", "--rollouts", "2", "--rules", str(tmp_path / "mine.py")]
    main(["eval", str(lamp_run), "--data", str(lamp_store.path), "--out", str(tmp_path), *flags])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["rules"] == scores["rules_in_real_frames"]
    assert list(scores["rules"].values()) == [1, 49 / 50, 49 / 50, 0]
    assert "98.00%  98.00%  every rule" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (lambda frames, actions: {"bright": frames.mean(axis=(1, 2, 3, 4))}, "'bright' gave float64"),
        (lambda frames, actions: {"bright": True}, r"'bright' gave bool \[\]"),
        (lambda frames, actions: {"hits": wm.Event([True], [True])}, r"'hits' gave bool \[1\]"),
        (lambda frames, actions: {}, "named no rule"),
        (lambda frames, actions: 1 / 0, "ZeroDivisionError.*test_rules.py line"),
    ],
)
def test_a_faulty_rule_is_named(lamp_engine, lamp_store, rules, message):
    with pytest.raises(UserError, match=message):
        kept(lamp_engine, lamp_store, rules, rollouts=2, worlds=2)


@pytest.mark.parametrize(
    ("due", "happened", "excused", "expected"),
    [
        ("..x....x..", "...x..x...", "..........", (2, 0, 0)),
        ("..x.......", "....x.....", "..........", (1, 1, 1)),
        ("..xx......", "..x.......", "..........", (2, 1, 0)),
        ("..x.......", "..xx......", "..........", (1, 0, 1)),
        ("..........", "..x....x..", "...x......", (0, 0, 1)),
        # Its answer may come after the clip.
        (".........x", "..........", "..........", (0, 0, 0)),
    ],
)
def test_an_event_is_counted_by_its_occasions(due, happened, excused, expected):
    event = wm.Event(*(np.array([*each]) == "x" for each in (due, happened, excused)))
    clip = judged(lambda frames, actions: {"hits": event}, np.zeros(11), np.zeros(10), lead_in=1)
    assert tuple(event_counts([clip])["hits"].values()) == expected
    assert clip.held["hits"].all() == (expected[1:] == (0, 0))


def test_the_three_players_keep_to_their_controls_ranges():
    spec = wm.Spec(2, 2, 2, 10, ["fire", wm.Control.stick("steer"), wm.Control("weapon", "choice", 0, 3)])
    random, held, still = (np.stack([player(spec, 300, game) for game in range(4)]) for player in PLAYERS.values())
    assert set(random[..., 0].ravel()) == {0, 1} and set(random[..., 2].ravel()) == {0, 1, 2, 3}
    assert -1 <= random[..., 1].min() < -0.5 < 0.5 < random[..., 1].max() <= 1
    assert held[:, 0, 0].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 3], [0, -1, 0]] and (held == held[:, :1]).all()
    assert not still.any()


def test_eval_counts_events_in_rollouts_and_whole_games(lamp_run, lamp_store, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(EVENTS)
    flags = [
        "--clips",
        "2",
        "--long-play",
        "0",
        "--rollouts",
        "2",
        "--games",
        "1",
        "--rules",
        str(tmp_path / "mine.py"),
    ]
    main(["eval", str(lamp_run), "--data", str(lamp_store.path), "--out", str(tmp_path), *flags])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["events"] == scores["events_in_real_frames"] and scores["events"]["red lights"]["due"] > 20
    assert scores["games"]["one key held"]["events"]["blue lights"] == {"due": 1800, "missed": 1800, "uncaused": 0}
    assert "0% with one key held, 100% with standing still" in capsys.readouterr().out
