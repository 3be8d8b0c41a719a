"""The race's level with a start, laps and a winner."""

import itertools

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.cli import main
from worldmodel.recipes.race import bots, render, track
from worldmodel.recipes.race.grand_prix import LAPS, on_the_grid, step
from worldmodel.recipes.race.physics import FPS, Car, State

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


@pytest.mark.slow
def test_its_store_has_the_variables(tmp_path):
    main(f"record race {tmp_path}/store --level grand-prix --frames 64".split())
    store = wm.open_episodes(tmp_path / "store")
    assert {"laps", "place", "has_won"} < set(store.spec.variables)
    assert store[0].extras["countdown"][[0, 20, 50], 0].tolist() == [3, 2, 0]
