"""A preset: the game, the networks, and how each stage is trained."""

import dataclasses
import typing
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
from flax import nnx

from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from worldmodel.codecs.critics import Critics
from worldmodel.core import registry
from worldmodel.core.codec import CodecConfig
from worldmodel.core.errors import UserError, require_finite, require_whole_number
from worldmodel.core.family import FamilyConfig
from worldmodel.core.head import HeadConfig
from worldmodel.core.schedule import Imagination, Painting, Schedule
from worldmodel.core.spec import Spec
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import About
from worldmodel.engine.options import MAX_STEPS
from worldmodel.heads.action_predictor import ActionPredictorConfig
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.predictor import PredictorConfig
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.heads.variable_reader import VariableReaderConfig
from worldmodel.heads.variables import VariablesConfig
from worldmodel.kernels.backend import Backend
from worldmodel.training.prompting import Prompting

# Most stores have no use for these, so a layout never has to suit them. Their batches are rounded up to suit it.
FOR_VARIABLES = ("variables_training", "reader_training", "sketch_training")
MAX_RANK = 1024


@dataclasses.dataclass(frozen=True)
class Screen:
    """What random weights are shaped for, and recordings are shrunk to. Training takes all this from its store."""

    width: int
    height: int
    fps: float
    controls: tuple[str, ...]
    players: int = 1


@dataclasses.dataclass(frozen=True)
class Preset:
    """A whole experiment. A subclass adds a head with one field for its settings, and one for each `Schedule`."""

    registry_kind: ClassVar = "preset"

    codec: CodecConfig
    """Pixels to latents, and back."""
    codec_training: Schedule
    dynamics: FamilyConfig
    """The world model."""
    dynamics_training: Schedule
    distillation: Schedule = dataclasses.field(default_factory=Schedule)
    """The world model learns to do in one pass what its teacher does in several."""
    teacher_steps: int = 4
    """Those several passes."""
    predictor: PredictorConfig = dataclasses.field(default_factory=PredictorConfig)
    predictor_training: Schedule = dataclasses.field(default_factory=Schedule)
    guesser: ActionPredictorConfig = dataclasses.field(default_factory=ActionPredictorConfig)
    guesser_training: Schedule = dataclasses.field(default_factory=Schedule)
    scorekeeper: RewardModelConfig = dataclasses.field(default_factory=RewardModelConfig)
    scorekeeper_training: Schedule = dataclasses.field(default_factory=Schedule)
    agent: AgentConfig = dataclasses.field(default_factory=AgentConfig)
    imitation: Schedule = dataclasses.field(default_factory=Schedule)
    """The agent learns to play as the recordings do."""
    practice: Imagination = dataclasses.field(default_factory=Imagination)
    """It then learns to earn more, inside the world model."""
    painting: Painting = dataclasses.field(default_factory=Painting)
    prompting: Prompting = dataclasses.field(default_factory=Prompting)
    critics: Critics = dataclasses.field(default_factory=Critics)
    seed: int = 0
    """Of the first weights, the order of the clips and the noise."""
    held_out: float = 0.05
    """The share of the episodes that is kept for validation. It stays as it was at a run's first step."""
    rare_share: float = 0.0
    """The share of the world model's and the reward model's clips that end on a rare event, such as a point."""
    screen: Screen = Screen(128, 96, 17.5, ("forward", "back", "left", "right", "strafe_left", "strafe_right", "fire"))
    game: str | None = None
    """What is recorded when no data is given."""
    level: str | None = None
    """Which of its levels, if not the usual one."""
    frames: int = 20_480
    """How many frames are recorded then."""
    data: str | None = dataclasses.field(default=None, compare=False, repr=False)
    """An episode store, or a folder of recordings to import into the run. By default the game is recorded."""
    teacher: str | None = None
    """A bundled name or a run folder to distil. Its codec is used, and if its world model has the preset's settings,
    training goes on from that."""
    init: str | None = None
    """A bundled name or a run folder to fine-tune. Its networks take the place of the preset's, the learning rates
    are a fifth, and its codec stays as it is unless --codec-training.steps is given."""
    codec_from: str | None = None
    """The same, but only its codec is taken. It may also be a published VAE, as a folder or hf://OWNER/NAME."""
    lowered_rates: tuple[str, ...] = ()
    """The schedules whose rates have been lowered for that model. A run's recipe.toml lists them, so that they are
    lowered only once."""
    variables: VariablesConfig = dataclasses.field(default_factory=VariablesConfig, kw_only=True)
    variables_training: Schedule = dataclasses.field(default=Schedule(4000, 64, 3e-3, save_every=2000), kw_only=True)
    """With 0 steps, the store's variables are ignored."""
    reader: VariableReaderConfig = dataclasses.field(default_factory=VariableReaderConfig, kw_only=True)
    reader_training: Schedule = dataclasses.field(default=Schedule(1000, 32, 5e-3, save_every=2000), kw_only=True)
    sketch_training: Schedule = dataclasses.field(default=Schedule(4000, 64, 6e-3, save_every=2000), kw_only=True)
    """If the world model has a sketch, and the store has variables."""
    about: About = dataclasses.field(default=About(), kw_only=True)
    lora: int = dataclasses.field(default=0, kw_only=True)
    """With --init, the rank of the LoRA adapters that are trained in place of the world model's matrices, such as 8."""

    def __post_init__(self) -> None:
        for name, wanted in typing.get_type_hints(type(self)).items():
            if dataclasses.is_dataclass(wanted) and not isinstance(value := getattr(self, name), wanted):  # pyright: ignore
                raise UserError(f"A preset's {name} must be a {wanted.__name__}, not {value!r:.60}.")  # pyright: ignore
        require_finite(self)
        if not 0 <= self.held_out <= 0.5:
            raise UserError(f"held_out must be a share of the episodes, from 0 to 0.5, not {self.held_out}.")
        if not 0 <= self.rare_share <= 1:
            raise UserError(f"rare_share must be a share of the clips, from 0 to 1, not {self.rare_share}.")
        if self.init and self.codec_from:
            raise UserError("--init and --codec-from each bring a codec. Leave one of them out.")
        require_whole_number("seed", self.seed, 0, 2**31 - 8)
        require_whole_number("lora", self.lora, 0, MAX_RANK)
        require_whole_number("teacher_steps", self.teacher_steps, 1, MAX_STEPS)
        if not self.dynamics_training.steps:
            raise UserError("The steps of the world model's stage must be above zero.")
        if self.practice.steps and not (self.imitation.steps and self.scorekeeper_training.steps):
            raise UserError(
                "Practice needs an agent and rewards. Give --imitation and --scorekeeper-training steps too."
            )
        if self.variables_training.steps and not self.reader_training.steps:
            raise UserError("A model with variables must read them too. Give --reader-training.steps above zero.")
        if self.distillation.steps:
            # A family that can't be distilled refuses this now, and not after its training.
            self.dynamics.distilled()

    @property
    def _heads(self) -> dict[str, HeadConfig]:
        return {name: each for name, each in vars(self).items() if isinstance(each, HeadConfig)}

    def trained_heads(self, spec: Spec) -> dict[str, HeadConfig]:
        def is_trained(head: HeadConfig) -> bool:
            has_steps = any(getattr(self, stage.schedule).steps for stage in head.stages())
            return bool(spec.variables) if head.for_variables else has_steps

        return {name: head for name, head in self._heads.items() if is_trained(head)}

    def whole_codec(self, has_styles: bool = False) -> CodecConfig:
        """Inside the codec that draws a game's looks, if it has those."""
        if has_styles or self.painting.steps:
            return registry.find("codec", "repainted")(self.codec, self.painting.looks)
        return self.codec

    @property
    def model_config(self) -> ModelConfig:
        """For random weights."""
        spec, codec = Spec(**dataclasses.asdict(self.screen)), self.whole_codec()
        latent = jax.eval_shape(lambda: codec.build(spec, nnx.Rngs(0))).latent
        return ModelConfig(
            spec, codec, self.dynamics, {name: head for name, head in self._heads.items() if head.suits(latent)}
        )

    def _schedules(self) -> dict[str, Schedule]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Schedule)}

    def capped(self, steps: int) -> Self:
        """With at most `steps` steps in each stage."""
        require_whole_number("steps", steps, 1, 2**31 - 1)
        schedules = self._schedules().items()
        return dataclasses.replace(
            self, **{name: dataclasses.replace(each, steps=min(steps, each.steps)) for name, each in schedules}
        )

    def rounded_for(self, mesh: DeviceMesh, names: Sequence[str]) -> Self:
        """With the batches of these schedules rounded up, so that its devices can split them."""
        given = {name: (each, mesh.batch.size * each.accumulate) for name, each in self._schedules().items()}
        rounded = {
            name: dataclasses.replace(each, batch=each.batch + -each.batch % n) for name, (each, n) in given.items()
        }
        return dataclasses.replace(self, **{name: rounded[name] for name in names})

    def splits_batches(self, layout: Layout) -> bool:
        parts, schedules = layout.data * layout.fsdp, self._schedules().items()
        return not any(
            each.steps and each.batch % (parts * each.accumulate)
            for name, each in schedules
            if name not in FOR_VARIABLES
        )

    def require_fit(self, mesh: DeviceMesh) -> None:
        require_for_training(mesh.layout)
        for name, schedule in self.rounded_for(mesh, FOR_VARIABLES)._schedules().items():
            Backend.on(mesh.platform, schedule.kernels)
            if schedule.steps and schedule.batch % (parts := mesh.batch.size * schedule.accumulate):
                raise UserError(
                    f"A batch of {schedule.batch} can't be split by data × fsdp × accumulate. "
                    f"Set --{name.replace('_', '-')}.batch to a multiple of {parts}."
                )


def require_for_training(layout: Layout) -> None:
    if layout.split:
        raise UserError("A layout with + is for playing. Training runs one network at a time: use commas alone.")
    if layout.weights == "sharded":
        raise UserError("weights=sharded is for playing. Training splits the weights over fsdp.")
