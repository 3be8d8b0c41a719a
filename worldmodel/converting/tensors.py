"""A checkpoint's tensors, and how PyTorch's names and shapes become ours. No code is ever run from one."""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors
from etils import epath
from jax import dtypes

from worldmodel.core.errors import UserError
from worldmodel.core.parameters import Matrix, filled, named_weights, variables

Tensors = dict[str, np.ndarray]
# Our name of a weight to theirs. Several are joined along the outputs, and none stands for zeros.
Naming = Callable[[str], Sequence[str]]
FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": dtypes.bfloat16}
NAMED_FAULTS = 5
# Before this, weights_only could be got round (CVE-2025-32434). Its version compares as a version, not as text.
SAFE_TORCH = "2.6"


def read_tensors(*files: epath.Path) -> tuple[list[Tensors], str]:
    """Each file's, and the digest of the files one after another."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            hashlib.file_digest(opened, lambda: digest)  # pyright: ignore[reportArgumentType]
    return [(_safetensors if file.suffix == ".safetensors" else _pickled)(file) for file in files], digest.hexdigest()


def _safetensors(file: epath.Path) -> Tensors:
    try:
        found = safetensors.deserialize(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged or half downloaded ({error}). Delete it, and get it again.") from error
    for name, each in found:
        if each["dtype"] not in FLOATS:
            raise UserError(f"The tensor {name} of {file} is {each['dtype']}. Give weights in {', '.join(FLOATS)}.")
    return {name: np.frombuffer(each["data"], FLOATS[each["dtype"]]).reshape(each["shape"]) for name, each in found}


def _pickled(file: epath.Path) -> Tensors:
    way_out = "the convert extra: in a clone, pip install '.[convert]'"
    try:
        import torch  # pyright: ignore[reportMissingImports]
    except ImportError as error:
        raise UserError(f"{file} needs {way_out}") from error
    if torch.__version__ < SAFE_TORCH:
        raise UserError(f"PyTorch {torch.__version__} can be made to run code by a checkpoint. Upgrade it by {way_out}")
    with file.open("rb") as opened:
        try:
            found = torch.load(opened, map_location="cpu", weights_only=True)  # pyright: ignore[reportArgumentType]
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{file} is no checkpoint of tensors alone, and nothing else in one is run or read. Give the weights "
                "as torch.save(model.state_dict()) writes them."
            ) from error
        except Exception as error:  # Its zip reader and its older format raise many kinds.
            raise UserError(f"{file} is damaged or half downloaded ({error!s:.100}). Get it again.") from error
    for name, each in found.items() if isinstance(found, Mapping) else [("all of it", None)]:
        if not isinstance(name, str) or not isinstance(each, torch.Tensor):
            raise UserError(f"{file} must hold tensors by name, as a state_dict does, and {name!s:.60} is none.")
    return {name: each.detach().float().numpy() for name, each in found.items()}


def renamed(name: str, rules: Iterable[tuple[str, Any]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def shape_of(tensors: Tensors, name: str, axes: int, source: object) -> tuple[int, ...]:
    """Of a tensor that a network's settings are read from."""
    if name not in tensors or tensors[name].ndim != axes or not tensors[name].size:
        raise UserError(f"In {source}, the tensor {name} is {'misshapen' if name in tensors else 'missing'}.")
    return tensors[name].shape


def converted(abstract: Any, tensors: Tensors, naming: Naming, source: object, given: Tensors | None = None) -> Any:
    """`abstract`, with every one of the tensors in its place. `given` are its other weights, by our names."""
    weights, faults, used = dict(given or {}), list[str](), set[str]()
    for name, variable in variables(abstract).items():
        if name in weights:
            continue
        theirs = naming(re.sub(r"\.(weights|scale)$", ".weight", name))
        shape, used = variable.get_raw_value().shape, used | set(theirs)
        part, parts = (*shape[:-1], shape[-1] // max(1, len(theirs))), []
        for each in theirs:
            wanted = _their_shapes(variable, part)
            if each not in tensors:
                faults.append(f"{each} is missing")
            elif (tensor := tensors[each]).shape not in wanted:
                faults.append(f"{each} is {list(tensor.shape)}, not {list(wanted[0])}")
            elif not np.isfinite(tensor := np.asarray(tensor, np.float32)).all():
                faults.append(f"{each} is not finite")
            else:
                parts.append(_as_matrix(tensor) if isinstance(variable, Matrix) else tensor)
        weights[name] = np.concatenate(parts, axis=-1) if parts else np.zeros(shape, np.float32)
    faults += [f"{name:.120} is spare" for name in tensors if name not in used]
    if faults:
        more = f", and {len(faults) - NAMED_FAULTS} more are wrong" * (len(faults) > NAMED_FAULTS)
        raise UserError(f"The tensors of {source} don't fit its network: {'; '.join(faults[:NAMED_FAULTS])}{more}.")
    return filled(abstract, {name: weights[name].reshape(like.shape) for name, like in named_weights(abstract).items()})


def _their_shapes(variable: Any, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    if not isinstance(variable, Matrix):
        return [shape]
    inputs, outputs = shape
    if variable.get_metadata()["axes"][0] == "taps":
        return [(outputs, inputs // 9, 3, 3)]
    # A linear layer, or a 1×1 convolution.
    return [(outputs, inputs), (outputs, inputs, 1, 1)]


def _as_matrix(tensor: np.ndarray) -> np.ndarray:
    return tensor.transpose(*range(2, tensor.ndim), 1, 0).reshape(-1, len(tensor))
