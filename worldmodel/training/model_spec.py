"""The spec of a run's model: its store's, with what the recordings show of the variables."""

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.data.store import Episodes
from worldmodel.data.variables import measured
from worldmodel.engine.model import Model
from worldmodel.progress import say
from worldmodel.training.claim import begun_spec
from worldmodel.training.preset import Preset


def spec_for(preset: Preset, store: Episodes, run: epath.Path, teacher: Model | None, init: Model | None) -> Spec:
    plain = store.spec.with_variables(())
    if teacher:
        if teacher.config.spec.declared() not in (store.spec, plain):
            raise UserError(f"The teacher has {teacher.config.spec}. The store has {store.spec}. Use its own game's.")
        return teacher.config.spec
    if not (store.spec.variables and preset.variables_training.steps):
        return plain
    if (begun := begun_spec(run)) and begun.declared() == store.spec:
        return begun
    say("Measuring the variables …")
    # Inherited weights mean the same only with the same ranges and steps.
    inherited = init.config.spec.variable_details if init and "variables" in init.parts else ()
    known = {each.declared(): each for each in inherited}
    variables = [known.get(each, each) for each in store.spec.variable_details]
    return plain.with_variables(measured(store.reader, variables, store.spec.players))
