from .core.codec import Codec as Codec
from .core.codec import CodecConfig as CodecConfig
from .core.codec import LatentShape as LatentShape
from .core.errors import UserError as UserError
from .core.event import Event as Event
from .core.exchange import Exchange as Exchange
from .core.family import Family as Family
from .core.family import FamilyConfig as FamilyConfig
from .core.head import HeadConfig as HeadConfig
from .core.parameters import Buffer as Buffer
from .core.parameters import Matrix as Matrix
from .core.parameters import Table as Table
from .core.part import Stage as Stage
from .core.part import Task as Task
from .core.registry import register as register
from .core.schedule import Schedule as Schedule
from .core.spec import Control as Control
from .core.spec import Spec as Spec
from .core.variables import Variable as Variable
from .data.clips import Clips as Clips
from .data.importing.importer import Importer as Importer
from .data.store import Episode as Episode
from .data.store import open_episodes as open_episodes
from .data.store import write_episodes as write_episodes
from .engine.engine import Engine as Engine
from .engine.timeline import Timeline as Timeline
from .environments.gym import Env as Env
from .environments.gym import VectorEnv as VectorEnv
from .environments.scan import rollout as rollout
from .environments.zoo import ParallelEnv as ParallelEnv
from .games.game import Game as Game
from .games.game import Step as Step
from .layers.dense import Dense as Dense
from .presets.create import create as create
from .presets.load import load as load
from .presets.load_codec import load_codec as load_codec
from .presets.train import train as train
from .quests.pacing import Pacer as Pacer
from .quests.quests import Quests as Quests
from .quests.storytelling import Storyteller as Storyteller
from .training.preset import Preset as Preset
from .training.preset import Screen as Screen
from .training.preset_file import find_preset

preset = find_preset
__version__: str
