"""Doom's level with barrels, and the rules that are read from its pixels."""

import numpy as np
import pytest

from worldmodel.evaluation.judging import event_counts, judged
from worldmodel.games.job import own_rules
from worldmodel.games.recording import record
from worldmodel.recipes.doom import hud
from worldmodel.recipes.doom.barrels import bearing
from worldmodel.recipes.doom.rules import is_barrel, rules, shells_shown
from worldmodel.recipes.doom.spec import BARRELS, SHELLS


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return record("doom", tmp_path_factory.mktemp("barrels") / "store", frames=1024, seed=1000, level="barrels")


def test_a_barrel_goes_only_when_it_is_shot_and_stays_gone(store):
    bursts = 0
    for each in store:
        shots = np.diff(each.extras["ammo"][:, 0]) == -1
        for name in BARRELS:
            changes = np.diff(each.extras[name][:, 0])
            assert each.extras[name][0] == 1 and changes.max() == 0 and shots[changes < 0].all()
            assert (np.abs(bearing(each.extras, name)[:-1][changes < 0]) < 45).all()
            bursts -= changes.sum()
    assert bursts >= 4


def test_runs_begin_facing_any_way_and_a_jump_lands(store):
    assert len({round(float(each.extras["angle"][0, 0])) for each in store}) == len(store)
    heights = np.concatenate([each.extras["height"] for each in store])
    assert heights.max() == 36 and np.mean(heights == 0) > 0.7


def test_the_real_game_keeps_the_rules_that_are_read_from_it(store):
    assert own_rules(store.source) is rules and own_rules(store.source | {"level": "courtyard"}) is None
    for each in store:
        assert (shells_shown(each.frames[:, 0]) == each.extras["ammo"][:, 0]).all()
    counts = event_counts([judged(rules, each.frames, each.actions, 1) for each in store])
    assert all(each["due"] and not each["missed"] + each["uncaused"] for each in counts.values())


def test_the_count_of_shells_is_not_taken_for_a_barrel():
    assert not is_barrel(hud.with_ammo(np.zeros((96, 128, 3), np.uint8), SHELLS, 1)).any()


def test_a_gun_that_never_runs_out_and_a_barrel_that_survives_are_faults(store):
    episode = next(
        each for each in store if judged(rules, each.frames, each.actions, 1).events["barrels burst"].due.any()
    )
    endless, survived = episode.frames.copy(), episode.frames.copy()
    endless[:, 0, -hud.PANEL_HEIGHT :, : hud.PANEL_WIDTH] = hud.panel(SHELLS)
    assert judged(rules, endless, episode.actions, 1).events["shots"].missed.any()
    time = judged(rules, episode.frames, episode.actions, 1).events["barrels burst"].due.argmax()
    survived[time:, 0, :64] = survived[time, 0, :64]
    assert judged(rules, survived, episode.actions, 1).events["barrels burst"].missed[time]
