"""What the trainer needs from an optional part, such as a reward model."""

import dataclasses
from typing import Any, ClassVar

from flax import nnx

from worldmodel.core.codec import LatentShape
from worldmodel.core.part import PartConfig
from worldmodel.core.spec import Spec


@dataclasses.dataclass(frozen=True)
class HeadConfig(PartConfig):
    """A preset's field that holds one is a part of that name. A model has it once one of its stages has run."""

    registry_kind: ClassVar = "head"
    reads_transition: ClassVar[bool] = False
    """Whether it reads each world's last step in play, which the state then keeps."""
    for_variables: ClassVar[bool] = False
    """Whether it serves the game's variables. A model can't be played without it, so it is trained first."""

    def suits(self, latent: LatentShape) -> bool:
        """Whether a model of random weights gets it."""
        return not (self.reads_transition or self.for_variables)

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> Any:
        raise NotImplementedError
