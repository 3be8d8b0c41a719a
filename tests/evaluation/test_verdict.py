"""Each way of getting a small game wrong is named, and the game itself passes."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from worldmodel.evaluation import report
from worldmodel.evaluation.scores import score
from worldmodel.evaluation.things import has_still_camera, score_things
from worldmodel.evaluation.verdict import verdict as verdict_of


def game(balls=(0,), moves=1, until=40, zoom=1, seed=0):
    """Balls of four pixels, and a large block that the player moves, before a textured wall."""
    random = np.random.default_rng(seed)
    clip = np.tile(random.integers(0, 90, (16, 20, 1), np.uint8).repeat(6, 0).repeat(6, 1), (40, 1, 1, 3))
    for time, frame in enumerate(clip):
        left = 54 + moves * 3 * min(time % 32, 32 - time % 32)
        frame[74:94, left : left + 5] = 255
        for ball in balls if time < until else ():
            frame[4 + 12 * ball :][:2, 5 + 2 * time :][:, :2] = 255
    return clip.repeat(zoom, 1).repeat(zoom, 2)[None]


def verdict(model, other=None, codec=None, real=None):
    real = game() if real is None else real
    rows = {"true_actions": model, "other_actions": game(moves=-1) if other is None else other}
    rows["codec"] = real if codec is None else codec
    things = score_things if has_still_camera(real) else lambda *_: {}
    scores = {name: score(real, video) | things(real, video) for name, video in rows.items()}
    headline, faults = verdict_of(
        scores | {"clips": {"has_still_camera": has_still_camera(real), "differ_in_actions": True}}
    )
    return " ".join(faults) or headline


@pytest.mark.parametrize("zoom", [1, 5])
def test_a_ball_counts_as_much_as_a_large_thing(zoom):
    real = game(zoom=zoom)
    assert score_things(real, real) == {"found": 1, "found_small": 1, "real": 1, "alive_late": 1}
    assert score_things(real, game((), zoom=zoom)) == {"found": 0.5, "found_small": 0, "real": 1, "alive_late": 0.5}
    assert score_things(real, game((0, 2, 4), zoom=zoom)) == {
        "found": 1,
        "found_small": 1,
        "real": 0.5,
        "alive_late": 2,
    }
    assert set(score_things(real, real[:, :1].repeat(40, 1)).values()) == {0}


@hypothesis.given(strategies.integers(0, 99), strategies.integers(0, 15))
def test_a_codecs_noise_makes_no_thing(seed, noise):
    real = game(seed=seed)
    noisy = np.clip(real + np.random.default_rng(seed).integers(-noise, noise + 1, real.shape), 0, 255)
    assert set(score_things(real, noisy.astype(np.uint8)).values()) == {1}


def test_each_fault_is_named():
    assert "plays like the game in" in verdict(game())
    assert "The world model moves only 0% of the small moving things" in verdict(game(()))
    assert "The codec keeps only 0% of the small moving things" in (lossy := verdict(game(()), codec=game(())))
    assert "dynamics-training" not in lossy
    assert "Things vanish" in verdict(game(until=20))
    assert "Things multiply" in (many := verdict(game((0, 2, 4)))) and "50% of what moves is not in the game" in many
    assert "hardly follows the controls" in verdict(game(), other=game())
    frozen = game()[:, :1].repeat(40, 1)
    assert "nothing clearly moves" in verdict(frozen, real=frozen)


def test_a_moving_camera_is_judged_by_its_motion():
    def panning(speed):
        return np.stack([np.roll(game()[0, 0], speed * time, 1) for time in range(40)])[None]

    assert not has_still_camera(real := panning(2))
    assert "plays like the game in" in verdict(real, panning(-2), real=real)
    assert "The codec alone misses" in verdict(panning(0), panning(-2), panning(0), real)
    assert "doesn't move as the game's does" in verdict(panning(0), panning(0), real=real)
    assert "By a clip's end the picture is blurred" in verdict(real // 3, panning(-2), real=real)
    assert "The codec blurs" in verdict(real // 3, panning(-2), real // 3, real)


def test_what_a_codec_always_softens_is_not_taken_for_movement(monkeypatch):
    def softened(frames):
        return np.where(frames == 200, 100, frames).astype(np.uint8)

    real = game()[:, :, None]
    real[..., 50, ::15, :] = 200
    model = np.concatenate([real[:, :1], softened(real[:, 1:])], axis=1)[:, :, 0]
    monkeypatch.setattr(report, "round_trip", lambda codec, frames, spec: softened(frames))
    table = report._table(real, {"model": model}, None, None)
    assert (table["model"]["real"], table["codec"]["real"], table["frozen"]["found"]) == (1, 1, 0)


def test_rules_and_events_that_fail_more_than_in_real_frames_are_named():
    def counts(missed):
        return {"due": 40, "missed": missed, "uncaused": 0}

    good = dict.fromkeys(["motion", "detail_late"], 1.0) | {"psnr_gain": 9}
    scores = {
        "clips": {"has_still_camera": False, "differ_in_actions": True},
        **{"true_actions": good, "codec": good, "other_actions": good | {"motion": 0}},
        "rules": {"walls": 0.9, "floors": 0.99, "hard to read": 0.5, "deaths": 0.999, "hits": 0.999},
        "rules_in_real_frames": {"walls": 1, "floors": 1, "hard to read": 0.5, "deaths": 1, "hits": 1},
        "events": {"deaths": counts(8), "hits": counts(8)},
        "events_in_real_frames": {"deaths": counts(0), "hits": counts(7)},
    }
    (fault,) = verdict_of(scores).faults
    assert "real frames do: deaths; walls." in fault

    scores["games"] = {"one key held": {"rules": {"walls": 0.5, "floors": 0.8}, "events": {"hits": counts(30)}}}
    scores["games"]["standing still"] = {"events": {"hits": {"due": 0, "missed": 0, "uncaused": 9}}}
    scores["long_play"] = {"detail": 1, "held_detail": 3}
    noise, rules = verdict_of(scores).faults
    assert "Under a held key the picture turns to noise, with 300%" in noise
    assert "real frames do: deaths; floors (one key held); hits (one key held); walls." in rules

    alone = {name: each for name, each in scores.items() if not name.startswith(("rules", "events"))}
    assert "do: floors (one key held); hits (one key held); walls (one key held)." in verdict_of(alone).faults[1]
