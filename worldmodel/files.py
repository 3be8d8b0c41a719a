"""Folders on a disk or in a bucket, and the small JSON headers that make one a store, a run or a model."""

import contextlib
import fcntl
import fnmatch
import json
import logging
import os
import pathlib
import re
import tempfile
import time
from collections.abc import Collection, Iterator
from typing import Any

import fsspec
import fsspec.config
from etils import epath

from worldmodel.core.errors import UserError

DRAFT = ".partial"
# What a file manager or a file system puts in a folder unasked.
SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")
# Cloud Storage takes one write a second to each name, and may answer 429 to more.
REWRITE_SECONDS = 1.0
# What ArrayRecord and TensorStore, whose errors are text, and the system call a failure that says nothing of the file.
OUT_OF_REACH = re.compile(
    "permission.?denied|unauthenticated|unavailable|deadline.?exceeded|resource.?exhausted|timed out"
    "|retry (attempts|policy)|curl error|HTTP response code: (40[138]|429|5)"
    "|does not have .{0,40}access|invalid credentials|too many open files|input/output error|stale file handle",
    re.IGNORECASE,
)
_written_at: dict[str, float] = {}

# gcsfs would keep each listing for good, and so never see the files that another host writes.
fsspec.config.conf.setdefault("gs", {})["use_listings_cache"] = False
# They log a traceback for each error that they also raise.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)
logging.getLogger("fsspec.prefetcher").setLevel(logging.CRITICAL)


def user_cache() -> pathlib.Path:
    return pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache") / "worldmodel"


def in_bucket(path: epath.Path) -> bool:
    return str(path).startswith("gs://")


def cloud_storage() -> Any:
    """The client that `epath` uses, for what that has no call for."""
    return fsspec.filesystem("gcs", finalize_on_close=True)


def as_path(path: str | os.PathLike[str]) -> epath.Path:
    try:
        return epath.Path(path)
    except KeyError:
        raise UserError(
            f"{path!s:.100} is neither on a disk nor in a bucket. Only a model or a codec may be on Hugging Face, "
            "written as hf://OWNER/NAME."
        ) from None


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    """`resolve` alone would turn a bucket's path into a local folder called `gs:`."""
    path = as_path(path)
    return path if in_bucket(path) else path.resolve()


def reachable(path: str | os.PathLike[str]) -> epath.Path:
    """A path that a user gave. It need not exist, but if it is in a bucket, that must exist and let them in."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A folder is given as text or a path, not {path!r:.60}.")
    path = as_path(path)
    if in_bucket(path):
        bucket = epath.Path(*path.parts[:3])
        with _explained(path):
            found = path.exists() or _can_be_listed(bucket)
        if not found:
            raise UserError(
                f"There is no bucket {bucket}. Check its name, or: "
                f"gcloud storage buckets create {bucket} --soft-delete-duration 0"
            )
    return path


def _can_be_listed(bucket: epath.Path) -> bool:
    """To `exists`, an empty bucket is missing if one's role covers only its objects."""
    try:
        list(bucket.iterdir())
    except FileNotFoundError:
        return False
    return True


def make_folder(folder: epath.Path) -> None:
    """A bucket needs none, and there `mkdir` would mistake an empty bucket as `exists` does."""
    if not in_bucket(folder):
        folder.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def _explained(path: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # gcsfs passes on those of HTTP, gRPC and google-auth, which share no other base.
        if not in_bucket(path) or isinstance(error, FileExistsError):
            raise
        raise UserError(
            f"Cloud Storage failed at {path} ({' '.join(str(error).split())}). Check the network and your access to "
            "the bucket. To sign in: gcloud auth application-default login"
        ) from error


def cause_out_of_reach(error: BaseException | None) -> str | None:
    """Why a read failed, if it was for permission, the network or the machine, and not for what the file holds."""
    found = None
    while error is not None:
        text = " ".join(str(error).split())
        if isinstance(error, PermissionError | ConnectionError | TimeoutError | MemoryError):
            found = text[:300] or type(error).__name__
        # A path may have any word in it.
        elif match := OUT_OF_REACH.search(text := re.sub(r"""(?<!\S)["']?(gs:)?/\S+""", "…", text)):
            found = re.sub(r" \[\w+=.*", "", text[match.start() :])[:300]
        error = error.__cause__ or error.__context__
    return found


def write_whole(path: epath.Path, content: bytes, writer: str = "") -> None:
    """A reader finds the old file or the new one, never half of one. Those who may write at once each give a name."""
    if in_bucket(path):
        return _upload(path, content, "overwrite")
    draft = path.with_name(path.name + (writer and f".{writer}") + DRAFT)
    draft.write_bytes(content)
    draft.replace(path)


def write_new(path: epath.Path, content: bytes) -> None:
    """As `write_whole`, but it raises FileExistsError if there is one. Of two that try at once, one succeeds."""
    if in_bucket(path):
        return _upload(path, content, "create")
    draft = path.with_name(path.name + DRAFT)
    with held_alone(draft, FileExistsError(path)):
        if path.exists():
            draft.unlink(missing_ok=True)
            raise FileExistsError(path)
        write_whole(path, content)


def _upload(path: epath.Path, content: bytes, mode: str) -> None:
    """An object appears whole or not at all. A draft would only be kept, and billed, by soft delete."""
    now = time.monotonic()
    for name, moment in list(_written_at.items()):
        if moment + REWRITE_SECONDS < now:
            _written_at.pop(name, None)
    time.sleep(max(0, _written_at.get(str(path), -REWRITE_SECONDS) + REWRITE_SECONDS - now))
    with _explained(path):
        cloud_storage().pipe_file(str(path), content, mode=mode)
    _written_at[str(path)] = time.monotonic()


@contextlib.contextmanager
def staged(path: epath.Path) -> Iterator[str]:
    """A name on the disk, for a library that can't write to a bucket. When the block ends well, `path` has the file.

    In a bucket it never takes another's place, but raises FileExistsError.
    """
    if not in_bucket(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := os.path.join(scratch, path.name))
        with _explained(path):
            cloud_storage().put_file(local, str(path), mode="create")


@contextlib.contextmanager
def held_alone(file: epath.Path, refusal: Exception) -> Iterator[None]:
    """A lock on a file of the disk. It ends with the process, however that does."""
    with open(file, "a") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise refusal from None
        yield


def header_of(version: int, fields: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": version, **fields}, indent=1).encode() + b"\n"


def write_header(path: epath.Path, version: int, fields: dict[str, Any]) -> None:
    write_whole(path, header_of(version, fields))


def read_whole(path: epath.Path) -> bytes:
    with _explained(path):
        return path.read_bytes()


@contextlib.contextmanager
def read_header(path: epath.Path, version: int, way_out: str) -> Iterator[dict[str, Any]]:
    """Yields the header's fields. A field that the `with` block finds missing or ill-typed counts as damage."""
    try:
        fields = json.loads(read_whole(path))
        if fields["format_version"] > version:
            raise UserError(
                f"{path} has format version {fields['format_version']}, and this release reads up to {version}. "
                "Upgrade worldmodel."
            )
        yield fields
    except UserError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({type(error).__name__}: {error}). {way_out}") from error


def require_unused(folder: epath.Path, what: str, allowed: Collection[str] = ()) -> None:
    """The draft of a header is all that a kill leaves of a folder's first moment, and doesn't count.

    Nor do the system's own files, or a name that fits one of the `allowed` patterns.
    """

    def counts(path: epath.Path) -> bool:
        return not any(fnmatch.fnmatchcase(path.name, each) for each in (*allowed, *SYSTEM_FILES, "*.json" + DRAFT))

    if reachable(folder).exists() and (not folder.is_dir() or any(map(counts, folder.iterdir()))):
        raise UserError(f"{folder} already exists, and nothing is overwritten. Choose a new folder for the {what}.")
