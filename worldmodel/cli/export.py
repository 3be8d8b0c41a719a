import dataclasses
import importlib.util
import shlex
from collections.abc import Sequence

import jax
from tyro.conf import FlagCreatePairsOff, Positional

from worldmodel.cli.options import Playback, parse
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine.engine import MAX_WORLDS, Engine
from worldmodel.engine.model import Model
from worldmodel.exporting.artefact import SCRIPT, export
from worldmodel.files import as_path


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(Playback):
    """Write the step as a jax.export artefact for the devices present, with its weights and a script that runs it.

    With --web, write a static site that plays the model in the visitor's browser.
    """

    model: Positional[str]
    """A bundled name or a run folder."""
    out: Positional[str]
    """A new folder."""
    worlds: int | None = None
    """Worlds in each step. By default, one for each group of the layout's data axis."""
    web: FlagCreatePairsOff[bool] = False
    """A site, which needs the web extra to write, and no Python to serve."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Export, "export", arguments)
    if options.web:
        return _site(options)
    mesh, model, out = options.mesh(), Model.open(options.model), as_path(options.out)
    worlds = mesh.data.size if options.worlds is None else options.worlds
    require_whole_number("--worlds", worlds, 1, MAX_WORLDS)
    if mesh.platform == "gpu" and options.kernels == "default":
        # JAX's later releases may not read a GPU's kernels, so an export has them only if they are named.
        options = dataclasses.replace(options, kernels="none")
    program = options.program(model, mesh)
    export(model, program, worlds, out)
    mesh = program.mesh
    virtual = f"JAX_NUM_CPU_DEVICES={mesh.layout.devices} " * (mesh.platform == "cpu" and mesh.layout.devices > 1)
    words = ["python", str(out / SCRIPT.name), "frames.npy", "64", model.config.spec.controls[0]]
    print(f"Exported for {mesh.layout.devices} {mesh.platform} device(s). Try: {virtual}{shlex.join(words)}")


def _site(options: Export) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UserError("--web needs the web extra: in a clone, pip install '.[web]'")
    from worldmodel.exporting.web.site import write_site

    if options.layout or options.worlds or options.precision not in (None, "float32") or options.kernels != "default":
        raise UserError("A browser runs one world in float32. Leave out --layout, --worlds, --precision and --kernels.")
    # Whatever this machine has, the step is to be traced as for a CPU.
    jax.config.update("jax_platforms", "cpu")
    mesh, model = options.mesh(), Model.open(options.model)
    engine = Engine(model, dataclasses.replace(options, kernels="none").program(model, mesh))
    size = write_site(engine, as_path(options.out))
    words = ["python", "-m", "http.server", "--bind", "127.0.0.1", "--directory", options.out]
    print(f"Exported. A visitor downloads {size / 1e6:.1f} MB. Upload the folder, or try it: {shlex.join(words)}")
