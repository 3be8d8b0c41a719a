"""An agent that follows the player's skill, and the stories that quests are given."""

import importlib.util

import echo
import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.engine.model import Model
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.quests.storytelling import with_story

QUEST = "Clear 2 barrels in 19 seconds."
needs_story = pytest.mark.skipif(importlib.util.find_spec("transformers") is None, reason="needs the story extra")


@pytest.fixture(scope="module")
def pair():
    model = Model.untrained(
        echo.model().config.with_parts(scorekeeper=RewardModelConfig(8), agent=AgentConfig(8, 1)), 0
    )
    model.parts["agent"].choices.set_value(echo.SPEC.action(throttle=1)[None])
    return toy.engine(model)


def earned(engine, skill, is_person):
    """In a game that pays 1 for each frame of throttle, of which the first seat manages only a share."""
    pacer, rewards, totals = wm.Pacer(engine), np.zeros(2), np.zeros(2)
    for _ in range(round(60 * engine.spec.fps)):
        action = pacer.paced(np.stack([engine.spec.action(throttle=1)] * 2), rewards, np.array(is_person))
        rewards = np.array([skill, action[1, engine.spec.controls.index("throttle")]])
        totals += rewards
    return totals / engine.spec.fps


@pytest.mark.parametrize("skill", [0.3, 0.6, 1.0])
def test_the_agent_ends_a_minute_near_the_player_and_with_nobody_there_does_its_best(pair, skill):
    person, agent = earned(pair, skill, [True, False])
    assert 0 <= round(agent - person, 3) < 5
    assert earned(pair, skill, [False, False])[1] == pytest.approx(60)


def test_a_pacer_takes_one_world_of_a_model_that_can_be_paced(pair):
    np.testing.assert_array_equal(wm.Pacer(pair).suggest(pair.reset()), pair.suggest(pair.reset()))
    with pytest.raises(wm.UserError, match="this state has 2"):
        wm.Pacer(pair).suggest(pair.reset(worlds=2))
    with pytest.raises(wm.UserError, match="an agent and rewards"):
        wm.Pacer(toy.engine(echo.model()))


@pytest.mark.parametrize(
    "line",
    ["Clear 3 barrels now, hero!", "Smash three barrels for the king.", "<b>Smash them all, hero.</b>", "It never", ""],
)
def test_a_line_that_could_mislead_is_passed_over(line):
    assert with_story(QUEST, [line]) == QUEST
    assert with_story(QUEST, [line, " The yard reeks of oil. And so"]) == f"The yard reeks of oil. {QUEST}"


@pytest.mark.slow
@needs_story
def test_a_language_model_tells_a_story_and_leaves_the_goal_as_it_is(tmp_path):
    teller = wm.Storyteller("HuggingFaceTB/SmolLM2-135M-Instruct")
    told = [teller(QUEST, seed) for seed in (0, 1, 2, 0)]
    assert all(each.endswith(QUEST) for each in told) and len(set(told)) > 1 and told[0] == told[-1]
    with pytest.raises(wm.UserError, match="can't be had"):
        wm.Storyteller(str(tmp_path))
