"""A two-player model that needs no training. Run as a script, this is the `worldmodel` command with it known.

Each view has three bands. The top one shows that player's lamps, the middle one the other player's, and the bottom one
counts the world's frames in binary.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx

import worldmodel as wm
from worldmodel import cli
from worldmodel.core.codec import LatentShape
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model

BITS = 12
SPEC = wm.Spec(48, 8 * BITS, players=2, fps=30, controls=("throttle", "brake", wm.Control.stick("steer")))


class EchoCodec(wm.Codec):
    """A latent is a player's action, and the count."""

    latent = property(lambda _: LatentShape((2, 4)))

    def __init__(self):
        self.unused = nnx.Param(jnp.ones(1))

    def encode(self, frame, space):
        return jnp.zeros((2, 4))

    def decode(self, latent, space):
        bits = (latent[:, 3, None].astype(int) >> np.arange(BITS).repeat(8)) % 2
        own, count = jnp.broadcast_to(latent[:, None, :3], (2, SPEC.width, 3)), bits[..., None].repeat(3, -1)
        levels = jnp.floor(30 + 200 * jnp.abs(jnp.stack([own, own[::-1], count], axis=1))).repeat(16, axis=1)
        return space.share(levels / 127.5 - 1, along=1)


class Echo(wm.Family):
    def __init__(self):
        self.unused = nnx.Param(jnp.ones(1))

    def begin(self, latents, actions, keys, seq, steps):
        return jnp.zeros(len(keys))

    def advance(self, state, action, keys, seq, steps):
        return state + 1, jnp.concatenate([action, (state + 1)[:, None, None].repeat(2, axis=1)], axis=2)

    def suggest(self, state, keys, seq):
        return jnp.tile(SPEC.action(brake=1), (len(keys), 2, 1))

    def skip(self, state, advanced, skips, action, latent):
        return state + 1


@wm.register("echo")
@dataclasses.dataclass(frozen=True)
class EchoCodecConfig(wm.CodecConfig):
    def build(self, *_):
        return EchoCodec()


@wm.register("echo")
@dataclasses.dataclass(frozen=True)
class EchoConfig(wm.FamilyConfig):
    def build(self, *_):
        return Echo()


class Tally(Echo):
    """In place of the count it shows a checksum of every action so far, and of its frame."""

    def advance(self, state, action, keys, seq, steps):
        state = (state * 31 + jnp.round(action.reshape(len(action), -1)) @ 3.0 ** np.arange(6) + 400) % 4093
        return state, jnp.concatenate([action, state[:, None, None].repeat(2, axis=1)], axis=2)


@wm.register("tally")
@dataclasses.dataclass(frozen=True)
class TallyConfig(wm.FamilyConfig):
    def build(self, *_):
        return Tally()


def model(family=EchoConfig):
    return Model.untrained(ModelConfig(SPEC, EchoCodecConfig(), family()), 0)


def read(view):
    """The names of the controls that this player and the other are using, and the count."""
    own, other, bits = np.asarray(view)[8::16, 4::8, :3] > 130
    names = np.array(SPEC.controls)
    return " ".join(names[own[0]]), " ".join(names[other[0]]), int(bits[:, 0] @ 2 ** np.arange(BITS))


if __name__ == "__main__":
    cli.main()
