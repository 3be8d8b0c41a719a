"""A goal in words, from the names of its variables."""

from worldmodel.core.spec import Spec
from worldmodel.quests.choice import stem
from worldmodel.quests.goal import Goal


def worded(spec: Spec, goal: Goal) -> str:
    first, change = goal.variables[0], goal.target - goal.start
    kind, name = spec.variable_details[spec.variables.index(first)].kind, _spoken(first)
    if kind != "flag":
        task = f"Get {name} {'up' if change > 0 else 'down'} to {goal.target:g}"
    elif len(goal.variables) == 1:
        task = f"Switch “{name}” {'on' if change > 0 else 'off'}"
    else:
        things = _spoken(stem(first)) + "s" * (abs(change) > 1 and not stem(first).endswith("s"))
        task = f"{'Get' if change > 0 else 'Clear'} {abs(change):g} {things}"
    limit = f"no more than {goal.allowance}" if goal.allowance else "no"
    cost = f", and lose {limit} {_spoken(goal.cost)}" if goal.cost else ""
    return f"{task} in {goal.frames / spec.fps:.0f} seconds{cost}."


def _spoken(name: str) -> str:
    return name.replace("_", " ").strip()
