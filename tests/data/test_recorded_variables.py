import json
import math

import numpy as np
import pytest
import turret
from hypothesis import given
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.core.tracking import Tracker
from worldmodel.core.variables import OLDEST, Seen, parse_variables
from worldmodel.data.variables import FURTHEST_GLIDE, measured
from worldmodel.quests.choice import is_spent
from worldmodel.training.edits import display


class OneEpisode:
    def __init__(self, values):
        self._values, self.lengths = np.array(values, float), [len(values)]

    def read(self, index, start, stop):
        return {"v": self._values[start:stop]}


def seen(values, kind="count", **settings):
    return measured(OneEpisode(values), [wm.Variable("v", kind, **settings)], 1)[0].seen


def test_a_store_keeps_its_declarations_and_values(tmp_path):
    store = turret.store(tmp_path / "store", players=2, episodes=1)
    assert store.spec == turret.spec(2) and store.spec.variables == ("shots", "alarm", "x", "heading")
    assert (store[0].extras["x"] == turret.episode(0, 80, 2).extras["x"]).all()


def test_a_spec_with_no_variables_is_written_as_it_always_was():
    assert list(wm.Spec(2, 2, 1, 1, ["a"]).to_json()) == ["height", "width", "players", "fps", "controls"]


def test_what_was_seen_survives_json():
    spec = turret.spec().with_variables([wm.Variable("v", seen=seen([3, 2, 1, 3]))])
    assert wm.Spec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("shots", None, "It is missing"),
        ("shots", np.ones((4, 2)), r"row for each frame, as \[5, 2\]"),
        ("shots", np.ones(5), r"Its shape is \[5\]"),
        ("shots", np.full((5, 2), 0.5), "0.5 in frame 0, and must be whole"),
        ("shots", np.full((5, 2), 2**24 + 1), "up to 16,777,216"),
        ("x", np.full((5, 2), np.nan), "nan in frame 0"),
        ("alarm", np.arange(5), "2 in frame 2, and must be 0 or 1"),
        ("alarm", np.eye(5, 2), "the same for every player"),
    ],
)
def test_wrong_values_are_refused(tmp_path, name, values, message):
    good = turret.episode(0, 5, players=2)
    extras = {key: each for key, each in (good.extras | {name: values}).items() if each is not None}
    with pytest.raises(wm.UserError, match=message):
        wm.write_episodes(tmp_path, turret.spec(2), [wm.Episode(good.frames, good.actions, extras)])


@pytest.mark.parametrize("variables", ["lives", ["lives", "lives"], ["two words"], ["rewards"], [3]])
def test_wrong_declarations_are_refused(variables):
    with pytest.raises(wm.UserError):
        wm.Spec(2, 2, 1, 1, ["a"], variables)


def test_a_flag_names_variables_and_their_kinds():
    assert parse_variables(" lives , x=Position; yaw = radians,") == [
        wm.Variable("lives"),
        wm.Variable("x", "position"),
        wm.Variable("yaw", "angle", period=math.tau),
    ]
    assert parse_variables("None") == []
    with pytest.raises(wm.UserError, match="The kinds: count"):
        parse_variables("x=speed")


def test_a_count_has_the_steps_that_were_recorded():
    assert seen([3, 3, 2, 1, 1, 0, 3, 2]) == Seen(0, 3, 1, steps=(-1, 3), oldest=1)


def test_keys_are_gathered_and_lives_are_spent_though_both_go_either_way():
    keys, lives = (wm.Variable("v", seen=seen(each)) for each in ([0, 1, 2, 1, 2, 3, 0], [3, 2, 3, 2, 1, 0, 3]))
    assert [is_spent(turret.spec(), each) for each in (keys, lives)] == [False, True]


def test_a_longer_wait_than_any_recorded_looks_like_the_longest():
    tracker = Tracker((wm.Variable("v", seen=seen([1, 1, 1, 1, 0, 0, 1])),))
    two, three, forty = (tracker.features(np.float32([[[0], [-1], [age]]])) for age in (2, 3, 40))
    assert (three == forty).all() and (two != three).any()


def test_a_score_lands_on_zero_from_anywhere():
    games = [np.cumsum([0, *np.resize([10, 10, 50], length)]) for length in range(20, 30)]
    found = seen(np.concatenate(games))
    assert (found.steps, found.landings) == ((10, 50), (0,))


def test_a_position_glides_unless_it_keeps_to_a_grid():
    walk = np.cumsum(np.random.default_rng(0).choice([-4, 0, 4], 200))
    assert seen(walk, "position").steps == (-4, 4) and not seen(walk, "position").glides
    respawning = seen(np.tile(np.arange(0.5, 30, 0.7), 3), "position")
    assert respawning.glides and respawning.landings == (0.5,)


def test_a_position_that_trembles_at_rest_can_still_move_as_fast_as_it_did():
    rng = np.random.default_rng(0)
    found = seen(np.cumsum(rng.normal(0, 1e-3, 2000) + 0.5 * (rng.random(2000) < 0.2)), "position")
    assert 0.5 < FURTHEST_GLIDE * found.usual < 0.6


def test_what_another_model_saw_is_kept_only_if_it_allows_the_recordings():
    old = Seen(0, 100, 10, steps=(10, 50), landings=(0,))
    assert seen([0, 10, 60, 0], seen=old) is old
    assert seen([0, 10, 14, 0], seen=old).steps == (-14, 4, 10) and seen([0, 50, 100, 110], seen=old).high == 110


def test_an_angle_goes_the_shorter_way_round_and_radians_are_noticed():
    assert seen([350, 355, 0, 5, 0, 355], "angle") == Seen(0, 360, 5, steps=(-5, 5), oldest=1)
    assert seen([-3.1, 3.1, 3], "angle", period=math.tau).usual < 0.11
    with pytest.raises(wm.UserError, match="radians"):
        seen([-3.1, 3.1, 3], "angle")


@given(st.lists(st.tuples(st.sampled_from([0, 10, 350]), st.integers(1, 2 * OLDEST)), min_size=1, max_size=5))
def test_an_episode_is_tracked_as_play_tracks_it(runs):
    tracker = Tracker((wm.Variable("a", "angle"), wm.Variable("b")))
    values = np.float32([[[value, value]] for value, frames in runs for _ in range(frames)])
    tracked = [tracker.first(values[0])]
    for each in values[1:]:
        tracked.append(tracker.then(tracked[-1], each))
    assert (tracker.over(values) == np.stack(tracked)).all()


@given(st.integers(-300, 300), st.integers(1, 1200))
def test_no_two_counts_have_the_same_digits(low, span):
    tracker = Tracker((wm.Variable("v", seen=Seen(low, low + span, 1)),))
    digits = tracker.of_values(np.arange(low, low + span + 1, dtype=np.float32)[:, None])[:, 2:]
    assert len(np.unique(digits, axis=0)) == span + 1


def test_a_display_is_where_the_picture_follows_from_the_value():
    rng = np.random.default_rng(0)
    lives, latents = rng.integers(4, size=(200, 1)), rng.standard_normal((200, 1, 3, 4, 2), np.float32)
    latents[:, :, 0, 1], latents[:, :, 2, 2] = lives[..., None] % 3, 7
    assert np.argwhere(display(latents, lives)).tolist() == [[0, 0, 1]]
    assert not display(latents, np.arange(200)[:, None] // 2 % 99).any()
