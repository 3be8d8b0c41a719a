"""The bundled race, read from its frames as the real one is."""

import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.engine.model import Model
from worldmodel.recipes import race
from worldmodel.recipes.race import track
from worldmodel.recipes.race.conditions import EVERY
from worldmodel.recipes.race.game import GRAND_PRIX_SPEC
from worldmodel.recipes.race.grand_prix import SECTOR_LENGTH, GrandPrix, Standing
from worldmodel.recipes.race.physics import Car
from worldmodel.recipes.race.reader import read
from worldmodel.recipes.race.recolouring import RecolouredConfig
from worldmodel.recipes.race.rules import is_one_world, shown, states_in
from worldmodel.training.preset_file import find_preset

THROTTLE, REST = race.SPEC.action(throttle=1), race.SPEC.action()


@pytest.fixture(scope="module")
def engine():
    return wm.load("race")


def seeing(engine, red, blue, laps=0):
    """The model is given the frame alone. Red leads."""
    sectors = laps * track.SECTORS + int(red.progress // SECTOR_LENGTH)
    standings = Standing(sectors, laps), Standing(sectors, laps, place=2)
    return engine.reset(race.render(GrandPrix(race.State(red, blue), standings, wait=0))[None, None])


def from_a_close_race(engine, progress, red, blue, frames):
    """Red is just ahead, on the left. Gives the frames, and what each step earned."""
    state = seeing(engine, Car.on_track(progress + 4, 2, speed=12), Car.on_track(progress, -2, speed=12))
    views, rewards = [], []
    for _ in range(frames):
        state, frame = engine.step(state, np.stack([red, blue]))
        views.append(np.asarray(frame[0]))
        rewards.append(np.asarray(engine.score(state)[0][0]))
    return np.array(views), np.array(rewards)


def test_it_is_its_preset():
    model_config, preset = Model.open("race").config, find_preset("grand-prix-varied")
    assert (model_config.spec.declared(), model_config.dynamics) == (GRAND_PRIX_SPEC, preset.dynamics)
    assert (model_config.codec, model_config.heads["prompts"].menu) == (
        RecolouredConfig(preset.codec, len(EVERY)),
        preset.prompting.menu,
    )
    assert model_config.heads["prompts"].traits == preset.prompting.traits


def test_a_prompt_changes_only_what_it_names_in_each_world(engine):
    def conditions(state):
        return [tuple(EVERY[each]) for each in np.argmax(state.rows.style, axis=1)]

    state = engine.join([engine.prompt(engine.reset(), text) for text in ("snowy night", "a storm in the desert")])
    state = engine.prompt(state, "add fog")
    assert conditions(state) == [("snow", "fog", "night"), ("desert", "fog", "day")]
    assert conditions(engine.prompt(state, "no snow")) == [("fields", "fog", "night"), ("desert", "fog", "day")]
    assert conditions(engine.prompt(state, "sunny day")) == [("snow", "clear", "day"), ("desert", "clear", "day")]
    assert conditions(engine.prompt(state, "back to normal")) == [("fields", "clear", "day")] * 2


def test_its_menu_repaints_both_views_and_leaves_the_cars_alone(engine):
    def after(prompt):
        return toy.play(engine, engine.prompt(engine.reset(), prompt), [THROTTLE] * 3)[0, -1].astype(np.uint8)

    usual, night, snow = map(after, (None, "snowy night", "deep snow"))
    np.testing.assert_array_equal(after("green fields"), usual)
    for player in (0, 1):
        assert night[player, :8].mean() < 70 < usual[player, :8].mean() < snow[player, :8].mean()
        assert abs(read(night[player]).cars[player].x - read(usual[player]).cars[player].x) < 0.01


@pytest.mark.parametrize("progress", [10, 90, 170])
def test_one_players_steering_moves_their_car_in_the_others_view(engine, progress):
    left, right = (
        from_a_close_race(engine, progress, race.SPEC.action(throttle=1, steer=way), THROTTLE, 6)[0] for way in (-1, 1)
    )
    assert read(left[-1, 1]).cars[0].x < read(right[-1, 1]).cars[0].x - 0.02


def test_braking_slows_a_car_more_than_coasting_and_earns_less(engine):
    views, rewards = from_a_close_race(engine, 10, REST, race.SPEC.action(brake=1), 10)
    coasted, braked = (read(view).speed for view in views[-1])
    assert braked + 3 < coasted < 12
    assert rewards[-1, 1] + 0.2 < rewards[-1, 0] < 1


def test_its_agent_drives_on_and_both_cars_stay_in_the_picture(engine):
    state, metres = engine.set_variables(engine.reset(), countdown=0), 0
    for _ in range(45):
        state, frames = engine.step(state, engine.suggest(state))
        metres += engine.score(state)[0][0]
    assert min(metres) > 20
    assert all(read(view).cars[player] for player, view in enumerate(np.asarray(frames[0])))


def test_the_cars_wait_for_the_countdown_and_then_one_drives_off_and_one_reverses(engine):
    actions = [np.stack([THROTTLE, race.SPEC.action(brake=1)])] * 60
    frames = toy.play(engine, engine.reset(), actions)[0].astype(np.uint8)[[0, 20, 40, 59]]
    assert shown(frames, "countdown")[:, 0].tolist() == [3, 2, 1, 0]
    first, waited, last = (states_in(frames[at : at + 1])[0] for at in (0, 2, 3))
    assert all(abs(a.point - b.point) < 0.5 for a, b in zip(first, waited, strict=True))
    assert (
        track.gap(last.red.progress, first.red.progress) > 3 and track.gap(last.blue.progress, first.blue.progress) < -2
    )
    assert is_one_world(frames[-1], last)


def test_the_first_over_the_line_on_the_last_lap_wins(engine):
    state = seeing(engine, Car.on_track(-6, 2, speed=12), Car.on_track(-14, -2, speed=12), laps=2)
    frames = toy.play(engine, state, [THROTTLE] * 24)[0].astype(np.uint8)
    assert [shown(frames[-1], name).tolist() for name in ("laps", "place", "has_won")] == [[3, 3], [1, 2], [1, 0]]
