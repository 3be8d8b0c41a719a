"""The spec of a run's model: its store's, with what the recordings show of the variables."""

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.core.variables import Variable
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
    inherited = {each.declared(): each for each in init.config.spec.variable_details} if init else {}
    found = measured(store.reader, store.spec.variable_details, store.spec.players)
    return plain.with_variables(_either(inherited.get(each.declared()), each) for each in found)


def _either(inherited: Variable | None, found: Variable) -> Variable:
    """Inherited weights mean the same only with the same range and steps, so those are kept if they will do."""
    if inherited is None:
        return found
    old, new = inherited.measured, found.measured
    # A position's ends are only as far as a player happened to go.
    margin = old.usual * old.glides
    is_inside = old.low - margin <= new.low and new.high <= old.high + margin
    # A short recording takes the jumps to a landing for steps.
    is_explained = old.glides or bool(old.landings) or (not new.glides and set(new.steps) <= set(old.steps))
    return inherited if is_inside and is_explained else found
