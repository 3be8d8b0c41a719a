"""A generative game engine: it learns a game from frames and controls, then runs in its place.

The names here are the public interface. Everything in the subpackages may change between releases.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worldmodel.data.store import Episode, open_episodes, write_episodes
    from worldmodel.engine.engine import Engine, load
    from worldmodel.engine.timeline import Timeline
    from worldmodel.environments.gym import Env, VectorEnv
    from worldmodel.environments.scan import rollout
    from worldmodel.environments.zoo import ParallelEnv
    from worldmodel.errors import UserError
    from worldmodel.presets import create
    from worldmodel.spec import Control, Spec

__version__ = "0.1.0"
__all__ = [
    "Control",
    "Engine",
    "Env",
    "Episode",
    "ParallelEnv",
    "Spec",
    "Timeline",
    "UserError",
    "VectorEnv",
    "create",
    "load",
    "open_episodes",
    "rollout",
    "write_episodes",
]

# Imported on first use, so that playing doesn't wait for the libraries that only training needs.
_HOMES = {
    "Control": "spec",
    "Engine": "engine.engine",
    "Env": "environments.gym",
    "Episode": "data.store",
    "ParallelEnv": "environments.zoo",
    "Spec": "spec",
    "Timeline": "engine.timeline",
    "UserError": "errors",
    "VectorEnv": "environments.gym",
    "create": "presets",
    "load": "engine.engine",
    "open_episodes": "data.store",
    "rollout": "environments.scan",
    "write_episodes": "data.store",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'worldmodel' has no attribute {name!r}")
    return getattr(importlib.import_module(f"worldmodel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
