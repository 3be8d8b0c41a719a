import dataclasses
import re

import guests
import numpy as np
import pytest

import worldmodel as wm
from worldmodel.core.variables import Seen
from worldmodel.engine.players import random_keys
from worldmodel.quests.choice import best, reachable
from worldmodel.quests.goal import Goal, losses
from worldmodel.quests.quests import FIRST_SKILL, Quest
from worldmodel.quests.wording import worded

VARIABLES = [
    wm.Variable("lives", seen=Seen(0, 3, 1, (-1, 3))),
    wm.Variable("gold_coins", seen=Seen(0, 99, 1, (1,), (0,))),
    wm.Variable("clock", seen=Seen(0, 999, 1, (1,))),
    *(wm.Variable(name, "flag", seen=Seen(0, 1, 1, (-1,))) for name in ("door_1", "door_2", "alarm")),
    wm.Variable("x", "position", seen=Seen(0, 400, 3, glides=True)),
]
SPEC = wm.Spec(8, 8, 1, 10, ["jump"], VARIABLES)


def courses(seed, rollouts=200, frames=100):
    rng = np.random.default_rng(seed)

    def events(chance):
        happened = rng.random((rollouts, frames)) < chance
        happened[0] = happened[:, 0] = False
        return happened.cumsum(axis=1)

    flags = {name: (events(0.004) == 0).astype(int) for name in ("door_1", "door_2", "alarm")}
    counts = {
        "lives": (3 - events(0.02)) % 4,
        "gold_coins": 5 + events(0.02),
        "clock": np.indices((rollouts, frames))[1],
    }
    return flags | counts | {"x": 200.0 + 10 * (events(0.3) - events(0.3))}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("skill", [0, 0.5, 1])
def test_some_rollout_wins_each_goal_and_neither_dying_nor_waiting_is_one(seed, skill):
    played = courses(seed)
    found = [each.goal for each in reachable(SPEC, played, skill)]
    assert {goal.variables for goal in found} == {("gold_coins",), ("door_1", "door_2"), ("alarm",), ("x",)}
    for goal in found:
        wins = (goal.progress(played) >= 1) & (losses(played[goal.cost]) <= goal.allowance)
        assert goal.cost == "lives" and wins[:, : goal.frames + 1].any() and not wins[0].any()


def test_a_better_player_gets_rarer_goals_and_less_time_and_less_to_spend():
    found, rng = {skill: [*reachable(SPEC, courses(0), skill)] for skill in (0, 1)}, np.random.default_rng(0)
    easy, hard = ([best(SPEC, found[skill], skill, set(), None, rng).share for _ in range(30)] for skill in (0, 1))
    assert np.median(easy) > 0.25 and np.median(hard) < 0.05
    generous, strict = (found[skill][0].goal for skill in (0, 1))
    assert generous.target == strict.target and generous.frames > strict.frames
    assert generous.allowance > strict.allowance


@pytest.mark.parametrize(
    ("goal", "text"),
    [
        (Goal(("gold_coins",), 5, 8, 120, "lives"), "Get gold coins up to 8 in 12 seconds, and lose no lives."),
        (
            Goal(("door_1", "door_2"), 2, 0, 90, "lives", 2),
            "Clear 2 doors in 9 seconds, and lose no more than 2 lives.",
        ),
        (Goal(("door_1", "door_2"), 0, 1, 90), "Get 1 door in 9 seconds."),
        (Goal(("alarm",), 1, 0, 50), "Switch “alarm” off in 5 seconds."),
        (Goal(("x",), 200, 100, 50), "Get x down to 100 in 5 seconds."),
    ],
)
def test_wording(goal, text):
    assert worded(SPEC, goal) == text


def test_a_better_place_is_a_goal_and_what_all_share_is_no_cost():
    place, clock = wm.Variable("place", seen=Seen(1, 2, 1, (-1, 1))), Seen(0, 9, 1, (-1,))
    spec = wm.Spec(8, 8, 2, 10, ["go"], [wm.Variable("clock", shared=True, seen=clock), place])
    played = {"place": np.array([[2, 2, 2], [2, 2, 1]]), "clock": np.array([[9, 8, 7]] * 2)}
    assert [(each.goal.target, each.goal.cost) for each in reachable(spec, played, 0.5)] == [(1, None)]


def test_a_model_with_no_variables_says_so():
    with pytest.raises(wm.UserError, match="trained with none"):
        wm.Quests(guests.engine())


@pytest.mark.parametrize(
    ("course", "outcome", "prize"),
    [
        ([(9, 0), (8, 0), (8, 36)], "won", {"ammo": 2}),
        ([(9, 0), (8, 0), (9, 0), (8, 36)], "lost", {}),
        ([(9, 0)] * 5 + [(9, 36)], "lost", {}),
    ],
)
def test_a_quest_is_lost_by_time_or_by_spending_and_the_skill_follows(doom, course, outcome, prize):
    quests = wm.Quests(doom)
    quests.begin(Quest(Goal(("height",), 0, 30, 5, "ammo", 1), "", 20, 0, 5, {}))
    for ammo, height in course:
        last = quests.observe({"ammo": np.int32(ammo), "height": np.float32(height)}, doom.spec.action())
    assert (quests.current.outcome, last, quests.points) == (outcome, prize, 20 * bool(prize))
    assert (quests.skill > FIRST_SKILL) == bool(prize) and quests.skill != FIRST_SKILL


def test_a_new_game_wins_nothing_and_a_quest_that_play_has_overtaken_is_stale(doom):
    quests, quest = wm.Quests(doom), Quest(Goal(("height",), 0, 30, 5, "ammo", 1), "", 20, 0, 5, {"ammo": 9})
    for ammo, height, is_stale in [(9, 10, False), (8, 10, True), (9, 36, True)]:
        quests.observe({"ammo": ammo, "height": height}, doom.spec.action())
        assert quests.is_stale(quest) == is_stale
    quests.begin(quest)
    assert not quests.observe({"ammo": 9, "height": 36}, doom.spec.action(), is_over=True) and quest.outcome == "lost"


@pytest.mark.slow
def test_in_doom_a_barrel_is_asked_for_and_shooting_one_wins_shells_back(doom):
    quests, state = wm.Quests(doom), doom.set_variables(doom.reset(), x=-30, y=240, angle=18.4, ammo=10)
    quest = quests.offer(state)
    assert re.fullmatch(r"Clear \d barrels? in \d+ seconds, and lose no more than \d+ ammo\.", quest.text)
    quest.goal = dataclasses.replace(quest.goal, target=3)
    for action in (doom.spec.action(), doom.spec.action(fire=1)):
        state = quests.follow(doom.step(state, action)[0], action)
    assert quests.current.outcome == "won" and quests.points > 0 and doom.variables(state)["ammo"] == 11
    for action in random_keys(doom.spec, 20, 0):
        state = quests.follow(doom.step(state, action)[0], action)
    assert quests.offer(state).outcome is None
    with pytest.raises(wm.UserError, match="this state has 2"):
        quests.offer(doom.fork(state, 2))


@pytest.mark.slow
@guests.scenario
async def test_a_room_plays_on_while_its_quest_is_found_and_a_reset_or_a_prompt_drops_it(doom):
    async def until(state):
        frames = 0
        while guest.news["quest"]["state"] != state:
            if await guest.receive():
                frames += 1
                await guest.send("shown")
        return frames

    async with guests.serving(of=doom) as client:
        guest = await guests.Guest.of(client)
        assert guest.news["quest"] == {"state": "unasked", "points": 0}
        await guest.send("quest")
        await until("searching")
        assert await until("open") > 3 and "seconds" in guest.news["quest"]["text"]
        await until("lost")
        await guest.send("reset")
        await until("unasked")
        await guest.send("quest")
        await until("open")
        seat = {"room": guests.ROOM, "key": guest.news["key"]}
        assert (await client.post("/prompt", params=seat, data="destroy the barrels")).status == 204
        await until("unasked")
        assert guest.news["quest"]["points"] == 0


@guests.scenario
async def test_a_server_with_no_variables_refuses_a_quest():
    async with guests.serving() as client:
        guest = await guests.Guest.of(client)
        await guest.send("quest")
        while "message" not in guest.news:
            await guest.receive()
        assert guest.news["quest"] is None and "has variables" in guest.news["message"]
