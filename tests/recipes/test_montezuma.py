"""The Atari room, and whether its rules pass real frames and catch faults that are planted in them."""

import json

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.core.parameters import named_weights
from worldmodel.data.identity import digest_of_values
from worldmodel.engine.config import ModelConfig
from worldmodel.games.job import own_rules
from worldmodel.games.recording import record, record_again
from worldmodel.recipes.montezuma.legality import rules
from worldmodel.recipes.montezuma.reader import read
from worldmodel.recipes.montezuma.spec import SPEC


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return record("montezuma", tmp_path_factory.mktemp("montezuma") / "store", frames=1024, seed=1)


@pytest.fixture(scope="module")
def opening(store):
    """The first frame with no player, and the player alone."""
    room = store[0].frames[0, 0].copy()
    player = room[88:113, 120:136].copy()
    room[88:113, 120:136] = 0
    return room, player


def acted(opening, places, **keys):
    """A clip with the player at these places, which are the console's pixels from where it starts."""
    room, player = opening
    frames = np.stack([room] * len(places))
    frames = np.pad(frames, ((0, 0), (0, 0), (0, 16), (0, 0)))
    for frame, (across, down) in zip(frames, places, strict=True):
        top, left = 88 + round(down * 256 / 210), 120 + round(across * 1.6)
        np.copyto(frame[top : top + 25, left : left + 16], player, where=player.any(axis=-1, keepdims=True))
    return frames[:, None, :, :256], np.broadcast_to(SPEC.action(**keys), (len(places) - 1, 1, 5))


def broken(frames, actions):
    """In the clips that are made here the room stands still."""
    return [name for name, held in rules(frames, actions).items() if not held.all() and "keep moving" not in name]


def test_the_bot_gets_about_the_level_and_a_new_game_follows_the_last(store):
    assert store.spec == SPEC
    heights = np.concatenate([episode.extras["y"] for episode in store])
    assert {148, 192, 235} <= set(heights.ravel())
    assert {100, 300} <= set(np.concatenate([episode.extras["rewards"] for episode in store]).ravel())
    ended = next(episode for episode in store if episode.extras["ends"].any())
    np.testing.assert_array_equal(ended.frames[-1], store[0].frames[0])


def test_the_reader_agrees_with_the_console(store):
    episode = store[0]
    seen = [read(view) for view in episode.frames[:, 0]]
    assert [each.lives for each in seen] == episode.extras["lives"].ravel().tolist()
    assert np.abs(np.array([each.x for each in seen]) - episode.extras["x"].ravel() - 2.5).max() < 3


def test_real_frames_keep_every_rule(store):
    for episode in store:
        assert [name for name, held in rules(episode.frames, episode.actions).items() if not held.all()] == []


@pytest.mark.parametrize("moment", range(0, 120, 17))
def test_a_frozen_picture_fails(store, moment):
    held = rules(np.stack([store[0].frames[moment]] * 60), store[0].actions[moment : moment + 59])
    assert np.all(list(held.values()), axis=0).mean() < 0.3


WALK = [(28 + 4 * time, 0) for time in range(6)]


@pytest.mark.parametrize(
    ("places", "keys", "faults"),
    [
        (WALK, {"right": 1}, []),
        (WALK, {"left": 1}, ["moves the way the stick points"]),
        (WALK, {}, ["moves the way the stick points"]),
        ([(0, 20)] * 6, {"down": 1}, ["moves the way the stick points"]),
        ([(40, -10)] * 6, {}, ["who stands on floors"]),
        ([(42, 0)] * 3 + [(42, 8), (42, 16)], {}, ["who stands on floors"]),
        ([(48 + 4 * time, 0) for time in range(4)], {"right": 1}, ["doesn't pass through walls"]),
        ([(63 + 4 * time, 43) for time in range(4)], {"right": 1}, ["doesn't pass through walls"]),
        ([(0, 0), (40, 0)], {"right": 1}, ["doesn't pass through walls"]),
        ([(40, -6 * time) for time in range(5)], {"jump": 1}, ["jumps, and comes down"]),
        ([(40, -8 - 4 * (time % 3)) for time in range(25)], {}, ["jumps, and comes down"]),
    ],
)
def test_planted_moves_break_their_own_rule(opening, places, keys, faults):
    assert broken(*acted(opening, places, **keys)) == faults


def test_a_jump_that_is_ignored_is_caught(opening):
    frames, actions = acted(opening, [(40, 0)] * 8)
    assert broken(frames, np.concatenate([actions[:4], actions[4:] + SPEC.action(jump=1)])) == ["jumps, and comes down"]


def test_a_jump_from_the_last_rung_may_be_ignored(opening):
    frames, actions = acted(opening, [(0, 8), (0, 4), *[(0, 0)] * 8])
    keys = [SPEC.action(up=1)] * 2 + [SPEC.action()] * 3 + [SPEC.action(jump=1)] * 4
    assert broken(frames, actions + np.array(keys)[:, None]) == []


@pytest.mark.parametrize(
    ("place", "source", "fault"),
    [
        (np.s_[88:113, 60:76], np.s_[88:113, 120:136], "there is exactly one player"),
        (np.s_[88:113, 120:136], np.s_[88:113, 60:76], "there is exactly one player"),
        (np.s_[16:26, 140:153], np.s_[30:40, 140:153], "lives change legally"),
        (np.s_[6:18, 154:164], np.s_[6:18, 157:167], "the score changes legally"),
        (np.s_[118:140, 18:34], np.s_[118:140, 50:66], "the score changes legally"),
    ],
    ids=["a twin", "nobody", "a hat goes", "a garbled score", "the key goes"],
)
def test_planted_pictures_break_their_rule(store, place, source, fault):
    frames = np.stack([store[0].frames[0]] * 8)
    frames[4:, 0, *place] = frames[0, 0, *source]
    assert fault in broken(frames, np.zeros((7, 1, 5), np.float32))


def test_points_for_nothing_are_caught(store):
    frames = np.stack([store[0].frames[0]] * 8)
    frames[4:, 0, :18] = next(view for episode in store for view in episode.frames[:, 0] if read(view).score == 100)[
        :18
    ]
    assert broken(frames, np.zeros((7, 1, 5), np.float32)) == ["the score changes legally"]


# As release 0.1 wrote them for its `platformer`.
SOURCE = {"game": "platformer", "level": None, "seed": 1}
PARTS = json.loads("""
{"codec": {"kind": "flipbook", "sprites": ["ececec", "c84848"], "hud_rows": 60, "side": 32, "poses": 64, "band": 32,
"pages": 48, "surveyed": 4096}, "dynamics": {"kind": "whamm", "layers": 3, "width": 192, "heads": 4, "kv_heads": 2,
"mlp_ratio": 4, "window": 16, "reach": 0, "code_width": 128, "clip_frames": 32, "wear": 0.0, "temperature": 0.0,
"top_p": 1.0, "refiner_layers": 0, "condition_width": 32, "sampling_steps": 1, "own_output_share": 0.0},
"scorekeeper": {"kind": "scorekeeper", "width": 32}}
""")


def test_a_stored_model_of_the_room_fits_its_weights_and_is_judged_as_the_room(tmp_path, store):
    config, preset = ModelConfig.from_json({"spec": SPEC.to_json()} | PARTS), wm.preset("montezuma")
    assert (config.codec, config.dynamics) == (preset.codec, preset.dynamics)
    shapes = sorted((name, each.shape) for name, each in named_weights(config.abstract()).items())
    assert digest_of_values(shapes) == "88f7b701df10172b16ea4cf1698fa3d3"
    assert own_rules(SOURCE) is rules
    np.testing.assert_array_equal(record_again(SOURCE, tmp_path / "again", 8, 1)[0].frames, store[0].frames[:8])


def test_a_stored_recording_of_the_room_goes_on_as_the_room_alone(tmp_path, store):
    header = (path := tmp_path / "old") / "store.json"
    record("montezuma", path, frames=8, seed=1)
    header.write_text(json.dumps(json.loads(header.read_text()) | {"source": SOURCE}))
    with pytest.raises(wm.UserError, match="montezuma"):
        record("platformer", path, frames=16, seed=1)
    assert sum(record("montezuma", path, frames=16, seed=1).reader.lengths) >= 16
