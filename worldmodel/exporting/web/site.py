"""Writes the site: the server's page, the engine's own functions as ONNX, some first states and the runtime."""

import gzip
import hashlib
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.parameters import named_weights
from worldmodel.engine.engine import Engine
from worldmodel.engine.state import State
from worldmodel.exporting.web.graph import held_as
from worldmodel.exporting.web.rules import Unsupported
from worldmodel.exporting.web.runtime import runtime_files
from worldmodel.exporting.web.translate import to_onnx
from worldmodel.files import DRAFT, make_folder, require_unused
from worldmodel.play.about import about
from worldmodel.play.server import PAGE

INDEX, FOLDERS = "index.html", ("page", "model", "runtime")
UNFINISHED = "site.json" + DRAFT
# A browser's WebAssembly has 4 GB, and the runtime holds the weights more than once.
MAX_WEIGHTS = 200_000_000
WAITING = "Loading… If you opened this as a file, serve its folder instead, as with: python -m http.server"
BEFORE, AFTER = "state.", "next."


def graphs_of(engine: Engine) -> dict[str, bytes]:
    """Each takes the state's arrays by name. Those that change it give the new ones."""
    state, spec = engine.reset(), engine.spec
    arrays, structure = _arrays(state), jax.tree.structure(state)

    def graph(function: Callable[..., dict[str, Any]], **others: Any) -> bytes:
        def of_arrays(given: dict[str, Any]) -> dict[str, Any]:
            return function(structure.unflatten(given[name] for name in arrays), *(given[name] for name in others))

        return to_onnx(of_arrays, arrays | others)

    def step(state: State, action: Any) -> dict[str, Any]:
        state, frames = engine.apply(engine.weights, state, action)
        values = {"values": engine.program.values(state)} if spec.variables else {}
        return _arrays(state, AFTER) | {"frames": frames} | values

    def prompt(state: State, number: Any) -> dict[str, Any]:
        before, each = _arrays(state, AFTER), [_arrays(engine.prompt(state, text), AFTER) for text in _menu(engine)]
        changed = [name for name in before if any(after[name] is not before[name] for after in each)]
        return {name: jnp.stack([after[name] for after in each])[number] for name in changed}

    graphs = {"step": graph(step, action=np.zeros((1, spec.players, len(spec.controls)), np.float32))}
    if engine.has_agent:
        graphs["suggest"] = graph(lambda state: {"action": engine.suggest(state)})
    if _menu(engine):
        graphs["prompt"] = graph(prompt, number=np.int32(0))
    return graphs


def _menu(engine: Engine) -> tuple[str, ...]:
    return engine.interpreter.menu if engine.interpreter else ()


def _arrays(state: State, prefix: str = BEFORE) -> dict[str, Any]:
    return {prefix + name: each for name, each in named_weights(state.rows).items()}


def write_site(engine: Engine, out: epath.Path) -> int:
    """Returns the bytes that a visitor's first frame needs."""
    require_unused(out, "site", allowed=FOLDERS if (out / UNFINISHED).exists() else ())
    if (weights := sum(each.size for each in engine.weights.values())) > MAX_WEIGHTS:
        raise UserError(f"This model has {weights:,} weights, and a browser takes up to {MAX_WEIGHTS:,}. Serve it.")
    runtime, files = runtime_files(), {f"page/{file.name}": file.read_bytes() for file in PAGE.iterdir()}
    try:
        graphs = graphs_of(engine)
    except Unsupported as missing:
        raise UserError(f"This model's step has {missing}, which can't be put into a browser. Serve it.") from None
    starts = [_arrays(engine.reset(seed=seed)) for seed in range(len(engine.starts))]
    packed = {f"model/{name}.bin": graph for name, graph in graphs.items()}
    for number, start in enumerate(starts):
        packed[f"model/start-{number}.bin"] = b"".join(
            np.asarray(each).astype(_wide(each)).tobytes() for each in start.values()
        )
    for way, (script, binary) in runtime.items():
        files[f"runtime/{way}.js"], packed[f"runtime/{way}.bin"] = script, binary
    # Not as .gz, which some servers would unpack and others not.
    files |= {name: gzip.compress(content, 6, mtime=0) for name, content in packed.items()}
    described = about(engine) | {
        "spec": engine.spec.to_json(),
        "state": [[name, held_as(each.dtype).name, each.shape] for name, each in starts[0].items()],
        "starts": len(starts),
        "menu": {text: engine.explain(text) for text in _menu(engine)},
        "bytes": {name: len(files[name]) for name in packed},
        "version": hashlib.sha256(graphs["step"]).hexdigest(),
    }
    files["model/site.json"] = json.dumps(described).encode()
    index = files.pop(f"page/{INDEX}").replace(b'data-source="server"', b'data-source="browser"')
    # A browser runs none of the scripts of a page that is opened as a file, so the page itself must say why.
    index = index.replace("Connecting…".encode(), WAITING.encode())
    for folder in FOLDERS:
        make_folder(out / folder)
        (out / UNFINISHED).write_bytes(b"")
    for name, content in (files | {INDEX: index}).items():
        (out / name).write_bytes(content)
    (out / UNFINISHED).unlink(missing_ok=True)
    later = ["runtime/webgpu.js", "runtime/webgpu.bin", *(f"model/start-{each}.bin" for each in range(1, len(starts)))]
    return len(index) + sum(len(content) for name, content in files.items() if name not in later)


def _wide(array: Any) -> str:
    """Four bytes each, so that every array of a file is aligned."""
    return "<f4" if held_as(array.dtype) == np.float32 else "<i4"
