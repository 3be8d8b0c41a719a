"""Published files, from a folder or from Hugging Face. Its own library downloads them, shows progress and caches."""

import os
import pathlib
import posixpath
import re
import urllib.parse
from typing import Any

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.files import absolute, reachable

SCHEME = "hf://"
ADDRESS = re.compile(r"hf://(?P<name>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>refs/pr/\d+|[^/@]+))?(?:/(?P<path>[^@]*))?")


def is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith(SCHEME)


class Folder:
    """On a disk or in a bucket."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = reachable(path)

    def __str__(self) -> str:
        return str(self.path)

    def find(self, *names: str) -> epath.Path | None:
        """The first of these files that it has."""
        return next((self.path / name for name in names if self.path.is_dir() and (self.path / name).exists()), None)

    def file(self, *names: str) -> epath.Path:
        if (found := self.find(*names)) is None:
            raise UserError(f"{self} has no {' or '.join(names)}.")
        return found

    def origin(self, sha256: str) -> dict[str, str]:
        """What a model notes of the weights that it was built on. It may be shared, so that has no whole path."""
        path = absolute(self.path)
        return {"source": path.parent.name if path.name in ("model", "vae") else path.name, "sha256": sha256}


class Repository(Folder):
    """`hf://OWNER/NAME[@REVISION][/PATH]`. Every file comes from the commit that the first did."""

    def __init__(self, address: str) -> None:
        if not (parts := ADDRESS.fullmatch(address)) or ".." in address.split("/"):
            raise UserError(f"{address!r:.100} is no address. Write hf://OWNER/NAME, then any @REVISION and any /PATH.")
        try:
            import huggingface_hub.errors
        except ImportError as error:
            raise UserError(f"{address} needs the hub extra: in a clone, pip install '.[hub]'") from error
        self._hub: Any = huggingface_hub
        self._address, self._name, self._inner = address, parts["name"], (parts["path"] or "").strip("/")
        self._revision, self._is_pinned = urllib.parse.unquote(parts["revision"] or "main"), False

    def __str__(self) -> str:
        return self._address

    def find(self, *names: str) -> epath.Path | None:
        """An empty name is the file that the address itself names."""
        failures = []
        for name in names:
            inner = "/".join(filter(None, (self._inner, name)))
            try:
                file = self._hub.hf_hub_download(self._name, inner, revision=self._revision)
            except self._hub.errors.RemoteEntryNotFoundError:
                continue
            except self._hub.errors.LocalEntryNotFoundError as error:
                # Out of reach, a later one may still be in the cache.
                known = self._hub.try_to_load_from_cache(self._name, inner, revision=self._revision)
                failures += [(inner, error)] * (known is None)
                continue
            except Exception as error:  # Those of HTTP and of its storage library share no other base.
                raise UserError(self._explained(inner, error)) from error
            # The cache keeps a file in a folder that is named after its commit.
            self._revision, self._is_pinned = pathlib.Path(file).parents[inner.count("/")].name, True
            return epath.Path(file)
        for inner, error in failures:
            raise UserError(self._explained(inner, error)) from error
        return None

    def fetch_beside(self, *patterns: str) -> None:
        """Into the cache, where they lie beside the file that the address names as they do in the repository."""
        wanted = [posixpath.normpath(posixpath.join(posixpath.dirname(self._inner), each)) for each in patterns]
        try:
            self._hub.snapshot_download(self._name, revision=self._revision, allow_patterns=wanted)
        except Exception as error:
            raise UserError(self._explained(wanted[0], error)) from error

    def origin(self, sha256: str) -> dict[str, str]:
        source = "/".join(filter(None, (SCHEME + self._name, self._inner)))
        return {"source": source, "revision": self._revision, "sha256": sha256}

    def _explained(self, file: str, error: Exception) -> str:
        errors = self._hub.errors
        cause: Any = error.__cause__ or error
        detail = " ".join(f"{type(cause).__name__}: {cause}".split())[:160]
        if isinstance(error, errors.GatedRepoError):
            return f"{self} is gated. Accept its terms on its page, and sign in with: hf auth login"
        if isinstance(error, errors.RepositoryNotFoundError):
            return f"There is no repository {self._name}. Check its name, or if it is private, run: hf auth login"
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{self._name} has no revision {self._revision!r}. Give a branch, a tag or a commit."
        if isinstance(error, errors.HFValidationError):
            return f"{self} is no address ({detail})."
        if isinstance(cause, errors.HfHubHTTPError):
            return f"The hub refused {file} of {self}, with status {cause.response.status_code}. Give a folder with it."
        if not isinstance(error, errors.LocalEntryNotFoundError):
            return (
                f"The download of {file} of {self} broke off ({detail}). Check the network and the disk, and run again."
            )
        why = "HF_HUB_OFFLINE is set" if self._hub.constants.HF_HUB_OFFLINE else f"the hub is out of reach ({detail})"
        state = f"is only half downloaded: it lacks {file}" if self._is_pinned else "has not been downloaded"
        return f"{self} {state}, and {why}. Run again when online, or give a folder."


def folder_at(source: str | os.PathLike[str]) -> Folder:
    return Repository(str(source)) if is_on_hub(source) else Folder(source)
