"""Everything about a model but its weights: the game's spec, and the settings of each named part."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
from flax import nnx

from parallel.sequence import Seq
from worldmodel.core import registry
from worldmodel.core.codec import CodecConfig
from worldmodel.core.errors import UserError
from worldmodel.core.family import FamilyConfig
from worldmodel.core.head import HeadConfig
from worldmodel.core.sampler import Channels, Sampler
from worldmodel.core.settings import NotInstalled, from_plain, to_plain
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import Tracker

# Networks by the names of their parts.
Parts = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    spec: Spec
    codec: CodecConfig
    dynamics: FamilyConfig
    heads: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    exclusive: tuple[tuple[str, str], ...] = ()
    """Pairs of buttons that the networks never saw together. While the first is held, the second is let go."""

    def __post_init__(self) -> None:
        for pair in self.exclusive:
            if len(pair) != 2 or len(set(pair) & set(self.spec.controls)) != 2:
                raise UserError(f"exclusive must list pairs of {', '.join(self.spec.controls)}, not {pair!r:.60}.")

    @property
    def parts(self) -> dict[str, Any]:
        """In the order in which they are trained."""
        first = {name: head for name, head in self.heads.items() if head.for_variables}
        return {"codec": self.codec, **first, "dynamics": self.dynamics, **self.heads}

    def with_parts(self, **configs: Any) -> Self:
        """None takes a head away."""
        parts = {name: config for name, config in (self.parts | configs).items() if config is not None}
        return dataclasses.replace(self, codec=parts.pop("codec"), dynamics=parts.pop("dynamics"), heads=parts)

    @property
    def channels(self) -> Channels:
        prompted = self.heads["prompts"].channels if "prompts" in self.heads else Channels()
        return dataclasses.replace(prompted, tracker=self.tracker)

    @functools.cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.spec.variable_details)

    def sampler(self, parts: Parts, seq: Seq, steps: int | None = None) -> Sampler:
        return Sampler(
            parts["dynamics"], self.channels, seq, steps or self.dynamics.sampling_steps, parts.get("variables")
        )

    def build(self, seed: int) -> Parts:
        """With random weights."""
        codec, channels = self.codec.build(self.spec, nnx.Rngs(seed)), self.channels
        scene = channels.latent(codec.latent)
        dynamics = self.dynamics.build(channels.spec(self.spec), scene, nnx.Rngs(seed + 1))
        # No variable depends on a style, so these heads' weights outlast the adding of one.
        heads = {
            name: head.build(self.spec, scene if head.for_variables else codec.latent, nnx.Rngs(seed + 2))
            for name, head in self.heads.items()
        }
        return {"codec": codec, "dynamics": dynamics, **heads}

    def abstract(self) -> Parts:
        """With shapes in place of weights."""
        shapes, structure = self._traced
        return structure.unflatten(shapes)

    @functools.cached_property
    def _traced(self) -> tuple[list[Any], Any]:
        return jax.tree.flatten(jax.eval_shape(lambda: self.build(0)))

    def to_json(self) -> dict[str, Any]:
        settings = {"spec": self.spec.to_json()} | {name: to_plain(config) for name, config in self.parts.items()}
        return settings | ({"exclusive": [*map(list, self.exclusive)]} if self.exclusive else {})

    def identity(self) -> dict[str, Any]:
        """`to_json` without the settings that aren't compared, which no weight or state depends on."""
        settings = dataclasses.replace(self, exclusive=()).to_json()
        for part, config in self.parts.items():
            for field in dataclasses.fields(config):
                if not field.compare:
                    del settings[part][field.name]
        return settings

    def packages(self) -> dict[str, str]:
        """Where each kind that isn't ours came from, so that whoever lacks it can be told."""
        classes = [type(config) for config in (*self.parts.values(), self.codec.base)]
        sources = {registry.name_of(cls): registry.distribution_of(cls) or cls.__module__ for cls in classes}
        return {kind: source for kind, source in sources.items() if source != registry.GROUP}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Every table that has a `kind` is a part."""
        heads = [name for name, value in fields.items() if isinstance(value, dict) and "kind" in value]
        wanted = dict.fromkeys(heads, HeadConfig) | {"codec": CodecConfig, "dynamics": FamilyConfig}
        try:
            parts = {name: from_plain(base, fields[name], name) for name, base in wanted.items()}
        except NotInstalled as missing:
            source = fields.get("packages", {}).get(missing.name)
            way_out = "Upgrade worldmodel, with its recipes, or install the package that offers it."
            if source == "__main__":
                way_out = "The script that trained this model registered it. Do the same before opening the model."
            elif source:
                way_out = f"This model needs the package {source!r:.70}: install it, or import it first."
            raise UserError(f"{missing} {way_out}") from None
        exclusive = tuple(map(tuple, fields.get("exclusive", ())))
        return cls(Spec.from_json(fields["spec"]), parts.pop("codec"), parts.pop("dynamics"), parts, exclusive)
