"""The race's level with a start, laps and a winner."""

import itertools

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.evaluation.judging import judged
from worldmodel.recipes.race import bots, render, track
from worldmodel.recipes.race.game import Drills
from worldmodel.recipes.race.grand_prix import LAPS, GrandPrix, Standing, on_the_grid, step
from worldmodel.recipes.race.physics import FPS, Car, State
from worldmodel.recipes.race.rules import rules, shown, states_in

GO, BACK, REST = (1, 0, 0), (0, 1, 0), (0, 0, 0)


def played(race, actions):
    return [*itertools.accumulate(np.float32(actions), step, initial=race)]


def test_nobody_moves_before_the_start_and_the_brake_reverses():
    races = played(on_the_grid(np.random.default_rng(0)), [(GO, BACK)] * (4 * FPS))
    assert [each.countdown for each in races[::FPS]] == [3, 2, 1, 0, 0]
    assert [car.point for car in races[3 * FPS].cars] == [car.point for car in races[0].cars]
    assert [car.speed for car in races[-1].cars] == pytest.approx([9, -5])
    assert [each.place for each in races[-1].standings] == [1, 2]


@pytest.mark.parametrize("seed", range(4))
def test_laps_are_whole_and_the_first_to_three_wins(seed):
    rng = np.random.default_rng(seed)
    race, driven, finishers = on_the_grid(rng), np.zeros(2), []
    drivers = bots.Bots(rng, race.cars, can_reverse=True)
    for _ in range(3000):
        before, race = race, step(race, drivers(race.cars))
        driven += [track.gap(new.progress, old.progress) for new, old in zip(race.cars, before.cars, strict=True)]
        assert sorted(each.place for each in race.standings) == [1, 2]
        for player, (old, new) in enumerate(zip(before.standings, race.standings, strict=True)):
            assert new.laps == old.laps or 0 < driven[player] - new.laps * track.LAP < 9
            finishers += [player] * (old.laps < new.laps == LAPS)
    assert [each.has_won for each in race.standings] == [finishers[0] == player for player in (0, 1)]


def test_backing_over_the_line_and_crossing_it_again_is_no_lap():
    race = on_the_grid(np.random.default_rng(0))._replace(wait=0, cars=State(Car.on_track(-1), Car.on_track(50)))
    races = played(race, ([(GO, REST)] * 10 + [(BACK, REST)] * 24) * 3)
    assert np.abs(np.diff([each.cars.red.progress for each in races])).max() > track.LAP - 1
    assert races[-1].standings[0].laps == 0


def test_each_view_shows_its_own_standing():
    race = on_the_grid(np.random.default_rng(0))
    plain, (red, blue) = render(race), race.standings
    for change in ({"laps": 1}, {"place": 3 - red.place}, {"has_won": True}):
        changed = render(race._replace(standings=(red._replace(**change), blue))) != plain
        assert changed[0].sum() > 100 and not changed[1].any()
    assert all((render(race._replace(wait=wait)) != plain).any(axis=(1, 2, 3)).all() for wait in (0, FPS, 2 * FPS))


def drill(seed, frames):
    game, rng = Drills(), np.random.default_rng(seed)
    views, bot = [game.restart(rng)], game.bot(rng)
    truths, actions = [game.truth()], []
    for _ in range(frames - 1):
        actions.append(bot())
        views.append(game.step(actions[-1]).picture)
        truths.append(game.truth())
    return np.array(views), np.array(actions), {name: np.array([each[name] for each in truths]) for name in truths[0]}


def broken(frames, actions):
    return {name for name, held in judged(rules, frames, actions, 1).held.items() if not held.all()}


@pytest.mark.parametrize("seed", range(4))
def test_real_views_tell_where_the_cars_are_and_keep_the_rules(seed):
    frames, actions, truth = drill(seed, 8)
    found = np.array([[car.point for car in state] for state in states_in(frames)])
    assert np.abs(found - truth["x"] - 1j * truth["y"]).max() < 0.6 and not broken(frames, actions)
    assert all((shown(frames, name) == truth[name]).all() for name in ("laps", "place", "countdown", "has_won"))


def test_the_rules_catch_two_worlds_a_jump_a_free_lap_and_cars_that_pass_through_each_other():
    def at(red, blue, laps=0):
        return render(GrandPrix(State(red, blue), (Standing(place=2, laps=laps), Standing()), wait=0))

    def faults(frames):
        return broken(np.array(frames), np.zeros((len(frames) - 1, 2, 3), np.float32))

    red, blue = Car.on_track(100, 2), Car.on_track(108, -2)
    usual, alone = at(red, blue), at(red, Car.on_track(20))
    assert faults([usual, np.stack([alone[0], usual[1]])]) == {"the views show one world"}
    assert faults([usual, at(Car.on_track(95, 2), blue)]) == {"cars never jump"}
    assert faults([usual] + [at(red, blue, laps=1)] * 7) == {"red's laps"}
    assert faults([at(Car.on_track(100 + step, -2), blue) for step in range(12)]) == {"collisions"}


@pytest.mark.slow
def test_its_store_has_the_variables(tmp_path):
    main(f"record race {tmp_path}/store --level grand-prix --frames 64".split())
    store = wm.open_episodes(tmp_path / "store")
    assert {"laps", "place", "has_won"} < set(store.spec.variables)
    assert store[0].extras["countdown"][[0, 20, 50], 0].tolist() == [3, 2, 0]
