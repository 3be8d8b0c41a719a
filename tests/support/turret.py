"""A game with every kind of variable. Each player slides and turns a dot, and has shots, which a bar shows."""

import dataclasses

import numpy as np
import toy

import worldmodel as wm
from worldmodel.codecs.palette import PaletteConfig
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.schedule import Schedule
from worldmodel.data.variables import measured
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.heads.variable_reader import VariableReaderConfig
from worldmodel.heads.variables import VariablesConfig
from worldmodel.models.delta.family import DeltaConfig
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig

SHOTS, SPEED, TURN = 4, 0.7, 30.5
VARIABLES = (
    wm.Variable("shots"),
    wm.Variable("alarm", "flag", shared=True),
    wm.Variable("x", "position"),
    wm.Variable("heading", "angle"),
)
DIT = dataclasses.replace(toy.DIT, sketch_width=16, sketch_layers=1)
HEAD, READER = VariablesConfig(layers=2, width=32, picture_width=0, edited_share=0.3), VariableReaderConfig(16)
RECIPE = dataclasses.replace(
    toy.RECIPE,
    dynamics=DIT,
    dynamics_training=Schedule(600, 8, 2e-2, save_every=1000),
    variables=HEAD,
    variables_training=Schedule(500, 16, 2e-2, save_every=1000),
    sketch_training=Schedule(300, 16, 2e-2, save_every=1000),
    reader=READER,
    reader_training=Schedule(500, 16, 2e-2, save_every=1000),
)
TOKENS, SIZES = (
    TokeniserConfig(4, 16, 1, 1, 1, channels=2, codes=8, levels=5),
    dict(layers=1, width=16, heads=1, reach=0),
)
FAMILIES = {
    "delta": (PaletteConfig(4), DeltaConfig(1, 16, 1, 1, cells=5, context_frames=4, scored_frames=2)),
    "multiverse": (toy.UPSAMPLER, toy.MULTIVERSE),
    "wham": (TOKENS, WHAMConfig(**SIZES)),
    "whamm": (TOKENS, WHAMMConfig(**SIZES)),
}


def spec(players=1):
    return wm.Spec(12, 20, players, 10, ("fire", "load", "left", "right"), VARIABLES)


def step(state, action):
    """The alarm is on while anyone is out of shots. No picture shows it, or a heading."""
    fire, load, left, right = action.T
    shots = np.where(load * (state["shots"] == 0), SHOTS, np.maximum(state["shots"] - fire, 0))
    x, heading = np.clip(state["x"] + SPEED * (right - left), 0, 16), (state["heading"] + TURN * right) % 360
    return {"shots": shots, "alarm": (shots == 0).any(), "x": x, "heading": heading}


def drawn(state):
    views = np.full((len(state["x"]), 12, 20, 3), 30, np.uint8)
    for view, shots, x in zip(views, state["shots"], state["x"], strict=True):
        view[:4, : 4 * int(shots), 0] = 230
        view[8:, round(x) : round(x) + 4, 2] = 230
    return views


def shots_shown(frames):
    return (np.asarray(frames)[..., 1:3, 2::4, 0].mean(axis=-2) > 130).sum(axis=-1)


def episode(seed, frames, players=1):
    rng = np.random.default_rng(seed)
    actions = (rng.random((frames - 1, players, 4)) < [0.15, 0.3, 0.4, 0.4]).astype(np.float32)
    places = {"x": rng.uniform(0, 16, players), "heading": rng.uniform(0, 360, players)}
    states = [{"shots": np.full(players, SHOTS), "alarm": False, **places}]
    for action in actions:
        states.append(step(states[-1], action))
    extras = {name: np.array([state[name] for state in states]) for name in states[0]}
    return wm.Episode(np.stack([*map(drawn, states)]), actions, extras)


def store(path, players=1, episodes=24):
    wm.write_episodes(path, spec(players), (episode(seed, 80, players) for seed in range(episodes)))
    return wm.open_episodes(path)


def model(recorded, codec=toy.CODEC, dynamics=DIT, predictor=None, **head):
    """With random weights, and variables that change at nearly every step."""
    seen = recorded.spec.with_variables(measured(recorded.reader, VARIABLES, recorded.spec.players))
    heads = {"variables": dataclasses.replace(HEAD, **{"picture_width": 4, "min_p": 0} | head), "reader": READER}
    fresh = Model.untrained(ModelConfig(seen, codec, dynamics, heads).with_parts(predictor=predictor), 0)
    values = np.tile(np.float32([3, 0, 7.5, 90]), (1, seen.players, 1))
    return dataclasses.replace(fresh, parts=toy.shaken(fresh.parts), start_values=values)
