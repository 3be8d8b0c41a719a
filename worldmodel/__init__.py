"""A generative game engine: it learns a game from frames and controls, then runs in its place.

The names here are the public interface. Everything in the subpackages may change between releases.
"""

import pkgutil
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that playing doesn't wait for the libraries that only training needs.
_HOMES = {
    "Buffer": "core.parameters:Buffer",
    "Clips": "data.clips:Clips",
    "Codec": "core.codec:Codec",
    "CodecConfig": "core.codec:CodecConfig",
    "Control": "core.spec:Control",
    "Dense": "layers.dense:Dense",
    "Engine": "engine.engine:Engine",
    "Env": "environments.gym:Env",
    "Episode": "data.store:Episode",
    "Event": "core.event:Event",
    "Exchange": "core.exchange:Exchange",
    "Family": "core.family:Family",
    "FamilyConfig": "core.family:FamilyConfig",
    "Game": "games.game:Game",
    "HeadConfig": "core.head:HeadConfig",
    "Importer": "data.importing.importer:Importer",
    "LatentShape": "core.codec:LatentShape",
    "Matrix": "core.parameters:Matrix",
    "ParallelEnv": "environments.zoo:ParallelEnv",
    "Preset": "training.preset:Preset",
    "Quests": "quests.quests:Quests",
    "Pacer": "quests.pacing:Pacer",
    "Storyteller": "quests.storytelling:Storyteller",
    "Schedule": "core.schedule:Schedule",
    "Screen": "training.preset:Screen",
    "Spec": "core.spec:Spec",
    "Stage": "core.part:Stage",
    "Step": "games.game:Step",
    "Table": "core.parameters:Table",
    "Task": "core.part:Task",
    "Timeline": "engine.timeline:Timeline",
    "UserError": "core.errors:UserError",
    "Variable": "core.variables:Variable",
    "VectorEnv": "environments.gym:VectorEnv",
    "create": "presets.create:create",
    "load": "presets.load:load",
    "load_codec": "presets.load_codec:load_codec",
    "open_episodes": "data.store:open_episodes",
    "preset": "training.preset_file:find_preset",
    "register": "core.registry:register",
    "rollout": "environments.scan:rollout",
    "train": "presets.train:train",
    "write_episodes": "data.store:write_episodes",
}
__all__ = list(_HOMES)  # pyright: ignore


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'worldmodel' has no attribute {name!r}")
    return pkgutil.resolve_name(f"worldmodel.{_HOMES[name]}")


def __dir__() -> list[str]:
    return __all__
