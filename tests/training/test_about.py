import dataclasses

import toy

import worldmodel as wm
from worldmodel.engine.model import About, Model
from worldmodel.games.job import own_about


def test_a_goal_comes_with_the_level_that_was_recorded_and_not_with_a_preset():
    assert wm.preset("doom").about == own_about({}) == own_about({"game": "doom", "level": "courtyard"}) == About()
    for name, level in (("doom", "barrels"), ("race", "drills"), ("platformer", "meadow")):
        assert own_about({"game": name, "level": level}) == Model.open(name).about != About()


def test_fine_tuning_on_the_same_game_keeps_the_goal(lamp_store, tmp_path, without_pictures):
    told = dataclasses.replace(toy.RECIPE, about=About("Light both."))
    first = wm.train(told, data=lamp_store, out=tmp_path / "first", steps=1)
    second = wm.train(toy.RECIPE, data=lamp_store, out=tmp_path / "second", steps=1, init=first)
    assert Model.open(second).about.goal == "Light both."
