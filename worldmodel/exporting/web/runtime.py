"""ONNX Runtime Web (MIT), which a site carries with it. It is downloaded from npm once, and then cached."""

import base64
import hashlib
import http.client
import io
import os
import pathlib
import tarfile
import urllib.request
from typing import Any

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.files import user_cache, write_whole
from worldmodel.progress import say

NAME, VERSION = "onnxruntime-web", "1.31.1"
SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
REGISTRY, MOST_BYTES = "https://registry.npmjs.org", 2**26
# For each way of running, the script and its WebAssembly.
FILES = {
    "wasm": ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"),
    "webgpu": ("ort.webgpu.bundle.min.mjs", "ort-wasm-simd-threaded.asyncify.wasm"),
}


def runtime_files() -> dict[str, tuple[bytes, ...]]:
    archive: Any
    with tarfile.open(fileobj=io.BytesIO(_archive())) as archive:
        return {
            way: tuple(archive.extractfile(f"package/dist/{name}").read() for name in names)
            for way, names in FILES.items()
        }


def _is_right(content: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(content).digest()).decode() == SHA512


def _archive() -> bytes:
    kept: pathlib.Path = user_cache() / f"{NAME}-{VERSION}.tgz"
    if kept.exists() and _is_right(content := kept.read_bytes()):
        return content
    registry = os.environ.get("NPM_CONFIG_REGISTRY", REGISTRY).rstrip("/")
    way_out = f"Run again when online, or run `npm pack {NAME}@{VERSION}` elsewhere and put its file at {kept}."
    say(f"Downloading {NAME} {VERSION}, which has 35 MB …")
    try:
        with urllib.request.urlopen(f"{registry}/{NAME}/-/{kept.name}", timeout=60) as answer:
            content = answer.read(MOST_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"{NAME} can't be downloaded ({error}). {way_out}") from error
    if not _is_right(content):
        raise UserError(f"The download of {NAME} doesn't match its checksum. {way_out}")
    kept.parent.mkdir(parents=True, exist_ok=True)
    write_whole(epath.Path(kept), content, str(os.getpid()))
    return content
