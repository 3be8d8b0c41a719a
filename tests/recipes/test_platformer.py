"""The side-scroller, whether its rules pass real frames and catch planted faults, and the bundled model of it."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.engine.model import Model
from worldmodel.evaluation.judging import judged
from worldmodel.evaluation.rules import kept
from worldmodel.games.recording import record_again
from worldmodel.recipes.platformer import bot
from worldmodel.recipes.platformer.level import SPEC, TILE, WIDTH
from worldmodel.recipes.platformer.physics import CURTAIN_FRAMES, ENDING_FRAMES, START, Slime, is_free, step
from worldmodel.recipes.platformer.picture import render
from worldmodel.recipes.platformer.reader import read
from worldmodel.recipes.platformer.rules import rules

REST, RIGHT, JUMP = SPEC.action(), SPEC.action(right=1), SPEC.action(jump=1)


def played(state, actions):
    return [*itertools.accumulate(actions, step, initial=state)]


def broken(states, actions):
    frames = np.stack([each if isinstance(each, np.ndarray) else render(each) for each in states])[:, None]
    return [name for name, held in judged(rules, frames, np.array(actions)[:, None], 1).held.items() if not held.all()]


def test_a_jump_takes_a_coin():
    states = played(START._replace(x=96), [JUMP, *[REST] * 14])
    assert min(each.y for each in states) == START.y - 42 and states[-1][:5] == START._replace(x=96)[:5]
    assert states[-1].collected == 1


def test_a_slime_hurts_from_the_side_and_is_squashed_from_above():
    beside = START._replace(slimes=(Slime(START.x + 20, START.y),))
    above = beside._replace(x=START.x + 12, y=START.y - 30, pose="air")
    hurt, squashed = (played(each, [REST] * 12)[-1] for each in (beside, above))
    assert (hurt.lives, len(hurt.slimes), squashed.lives, len(squashed.slimes)) == (4, 1, 5, 0)
    assert (hurt.hud, squashed.hud) == ((4, 0, 0), (5, 0, 5))


def test_the_last_life_and_the_flag_each_lead_to_a_new_game():
    over_water = START._replace(x=27 * TILE + 8, camera=20 * TILE, lives=1)
    by_the_flag = START._replace(x=74 * TILE, camera=WIDTH - SPEC.width)
    for state, action, ending in ((over_water, REST, "lost"), (by_the_flag, RIGHT, "won")):
        states = played(state, [action] * 30)
        assert [each.pose for each in states].count(ending) == ENDING_FRAMES + CURTAIN_FRAMES and START in states


@given(st.integers(0, 2**32 - 1), st.integers(0, 250))
def test_no_keys_get_the_hero_into_a_wall_or_off_the_screen(seed, place):
    rng = np.random.default_rng(seed)
    state = START._replace(camera=4 * place, x=4 * place + 48, y=0, pose="float")
    for each in played(state, (rng.random((60, 5)) < [0.3, 0.3, 0.2, 0.6, 0.4]).astype(np.float32).repeat(3, axis=0)):
        assert is_free(each.x, each.y) and 0 <= each.x - each.camera < SPEC.width and each.y < 14 * TILE


@settings(max_examples=2)
@given(st.integers(0, 2**32 - 1))
def test_real_frames_are_read_rightly_and_keep_every_rule(seed):
    states, actions = [START], []
    for action in itertools.islice(bot.play(lambda: states[-1], np.random.default_rng(seed)), 200):
        actions.append(action)
        states.append(step(states[-1], action))
    assert broken(states, actions) == []
    for state in (each for each in states[::10] if not each.is_ending):
        seen, wanted = read(render(state)), (state.pose, state.x, state.y, state.camera, *state.hud)
        assert (seen.pose, seen.x, seen.y, seen.camera, seen.lives, seen.collected, seen.score) == wanted


def with_copy(to, of):
    picture = render(START)
    picture[to] = picture[of]
    return picture


@pytest.mark.parametrize(
    ("after", "action", "fault"),
    [
        (with_copy(np.s_[100:116, 48:60], np.s_[208:224, 48:60]), REST, "there is one whole hero"),
        (with_copy(np.s_[200:216, 48:60], np.s_[100:116, 48:60]), REST, "there is one whole hero"),
        (with_copy(np.s_[60:76, 100:116], np.s_[240:256, 100:116]), REST, "the scenery is the level's"),
        (START._replace(y=START.y + 4, pose="air"), REST, "the hero keeps out of walls"),
        (START._replace(y=START.y - 4), REST, "stands only on something"),
        (START, RIGHT, "walks the way the stick points"),
        (START, JUMP, "jumps when told to"),
        (START._replace(hud=(5, 0, 3)), REST, "counts change legally"),
        (with_copy(np.s_[10:20, 232:236], np.s_[10:20, 100:104]), REST, "the HUD is legible"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_planted_fault_breaks_its_own_rule(after, action, fault):
    assert broken([START, after], [action])[:1] == [fault]


ON_SPIKES, AT_A_COIN = START._replace(x=29 * TILE, camera=22 * TILE), START._replace(x=96, y=9 * TILE + 13, pose="air")
NO_COIN = START._replace(coins=START.coins - {(96, 9 * TILE)})


@pytest.mark.parametrize(
    ("before", "after", "faults"),
    [
        (START, START._replace(hud=(4, 0, 0)), ["a death costs a life"]),
        (START, START._replace(pose="burst"), ["deaths", "a death costs a life"]),
        (ON_SPIKES._replace(y=START.y - 10, pose="air"), ON_SPIKES, ["deaths"]),
        (AT_A_COIN._replace(y=10 * TILE), AT_A_COIN, ["coins are taken"]),
        (START, NO_COIN, ["coins are taken", "coins are counted"]),
        (START, START._replace(hud=(5, 1, 2)), ["coins are counted"]),
        (START, START._replace(hud=(5, 0, 5)), ["a stomp scores"]),
        (START, START._replace(pose="won"), ["games end"]),
    ],
)
def test_an_event_that_is_missed_or_has_no_cause_is_caught(before, after, faults):
    assert broken([before, *[after] * 7], [REST] * 7) == faults


def test_the_bundled_model_is_its_preset_and_opens_as_the_game_does():
    model, preset = Model.open("platformer"), wm.preset("platformer")
    assert (model.config.codec, model.config.dynamics) == (preset.codec, preset.dynamics)
    np.testing.assert_array_equal(model.starts, render(START)[None, None])


@pytest.mark.slow
def test_a_recording_marks_each_games_end_and_the_bundled_model_keeps_its_rules(tmp_path):
    store = record_again(Model.open("platformer").trained_on["source"], tmp_path / "store", frames=2048, seed=1)
    ends = [(episode, at) for episode in store for at in np.flatnonzero(episode.extras["ends"])]
    assert len(ends) > 1
    assert all([read(view).is_ending for view in each.frames[at : at + 2, 0]] == [False, True] for each, at in ends)
    shares = kept(wm.load("platformer"), store, rules, rollouts=8, worlds=8)["rules"]
    assert shares["there is one whole hero"] >= 0.85
    assert min(shares[rule] for rule in ("walks the way the stick points", "jumps when told to")) >= 0.98


@pytest.mark.slow
def test_the_bundled_model_pays_for_a_coin():
    engine, rewards = wm.load("platformer"), []
    state = engine.reset()
    for action in [*[RIGHT] * 12, JUMP, *[REST] * 14]:
        state, frames = engine.step(state, action)
        rewards.append(float(engine.score(state)[0][0, 0]))
    assert read(np.asarray(frames[0, 0])).collected == 1 and 0.5 < sum(rewards) < 1.5
