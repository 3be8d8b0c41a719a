"""What a page is told of a model, by the server or by an export."""

from typing import Any

import jax

from worldmodel.engine.engine import Engine


def about(engine: Engine) -> dict[str, Any]:
    """Once its step has been traced."""
    spec, mesh, rows = engine.spec, engine.program.mesh, engine.program.strip_rows
    whole = [each.name for each in spec.variable_details if each.is_whole]
    strips = [[top, min(top + rows, spec.height)] for top in range(0, spec.height, rows)]
    return {
        "name": engine.origin.get("source", "").rpartition("/")[2],
        "goal": engine.about.goal,
        "shown": [name for name in engine.about.shown or whole if name in whole],
        "weights": sum(each.size for each in jax.tree.leaves(engine.config.abstract())),
        "layout": {
            "text": f"{mesh.layout}",
            "devices": mesh.layout.devices,
            "platform": mesh.platform,
            "strips": strips,
        },
    }
