"""Weights as the bytes of a safetensors file, by their dotted paths."""

import hashlib
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.parameters import named_weights


def packed(arrays: dict[str, np.ndarray]) -> tuple[bytes, str]:
    """The file's content, and its digest."""
    # safetensors takes an array's bytes as they lie, and would scramble a transposed one.
    content = safetensors.numpy.save({name: np.asarray(each, order="C") for name, each in arrays.items()})
    return content, hashlib.sha256(content).hexdigest()


def packed_exactly(networks: Any) -> tuple[bytes, str]:
    return packed({name: np.asarray(weight) for name, weight in named_weights(networks).items()})


def digest_of(networks: Any) -> str:
    return packed_exactly(networks)[1]


def read_arrays(file: epath.Path, digest: str, way_out: str) -> dict[str, np.ndarray]:
    content = file.read_bytes() if file.exists() else b""
    if hashlib.sha256(content).hexdigest() != digest:
        raise UserError(f"{file} is damaged or missing: it doesn't match its checksum. {way_out}")
    return safetensors.numpy.load(content)
