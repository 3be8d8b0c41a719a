"""Trials, kept in the user's cache by the kind of device, JAX's version and the case, so that each is run once."""

import concurrent.futures
import contextlib
import dataclasses
import fcntl
import functools
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from worldmodel.files import user_cache
from worldmodel.kernels.backend import Backend
from worldmodel.kernels.op import REFERENCE, Case, Kernel, Trial
from worldmodel.kernels.trial import Comparison

Trials = dict[str, Trial]
INTERRUPTED, CRASHED = "was interrupted.", "was twice being tried when its process died."
TOO_LARGE = "it needs more memory than the device has free"


def folder_for(device: Any) -> pathlib.Path:
    root = pathlib.Path(os.environ.get("WORLDMODEL_KERNEL_CACHE") or user_cache() / "kernels")
    return root / re.sub(r"[^\w.]+", "-", f"{device.device_kind}-jax-{jax.__version__}")


def trials_of(case: Case, kernels: Sequence[Kernel], backend: Backend) -> tuple[Trial, ...]:
    """The reference's, then each kernel's. Those that aren't stored are run now."""
    # The caller is being traced, and JAX keeps that state for each thread.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        trials = thread.submit(_stored_or_run, case, kernels, backend).result()
    return tuple(trials[name] for name in (REFERENCE, *(kernel.backend for kernel in kernels)))


def _stored_or_run(case: Case, kernels: Sequence[Kernel], backend: Backend) -> Trials:
    # The client's version names CUDA's or libtpu's.
    key = f"{case} {backend.platform} {backend.interpret} {backend.device.client.platform_version} {_source()}"
    file = folder_for(backend.device) / f"{case.op.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    with _locked(file.parent):
        trials = {} if backend.retry else _read(file)
        settled = {name for name, trial in trials.items() if trial.problem != INTERRUPTED}
        if {REFERENCE, *(kernel.backend for kernel in kernels)} <= settled:
            return trials
        return _run(case, kernels, backend, trials, functools.partial(_write, file, case))


def _run(
    case: Case, kernels: Sequence[Kernel], backend: Backend, old: Trials, keep: Callable[[Trials], None]
) -> Trials:
    comparison, trials = Comparison(case, backend), {name: trial for name, trial in old.items() if trial.problem}
    for kernel in kernels:
        before = trials.get(kernel.backend)
        if before and before.problem != INTERRUPTED:
            continue
        # A bad kernel can take the process with it, and the next one then finds this. Once may be a preemption.
        keep(trials | {kernel.backend: Trial(kernel.backend, problem=CRASHED if before else INTERRUPTED)})
        trials[kernel.backend] = comparison.trial(kernel)
    times = comparison.milliseconds()
    trials[REFERENCE] = Trial(REFERENCE, error=0.0) if REFERENCE in times else Trial(REFERENCE, problem=TOO_LARGE)
    trials |= {name: dataclasses.replace(trials[name], ms=ms) for name, ms in times.items()}
    # A lack of memory may pass.
    keep({name: trial for name, trial in trials.items() if "RESOURCE_EXHAUSTED" not in str(trial.problem)})
    return trials


@functools.cache
def _source() -> str:
    """A kernel that has been edited or upgraded is tried again."""
    files = sorted(pathlib.Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@contextlib.contextmanager
def _locked(folder: pathlib.Path) -> Iterator[None]:
    """Processes take turns, so none reads an unfinished trial or spoils another's times."""
    with contextlib.ExitStack() as stack:
        # With no cache to write to, each process runs its own trials.
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX)
        yield


def _read(file: pathlib.Path) -> Trials:
    try:
        return {fields["backend"]: Trial(**fields) for fields in json.loads(file.read_bytes())["trials"]}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _write(file: pathlib.Path, case: Case, trials: Trials) -> None:
    with contextlib.suppress(OSError):
        file.write_text(json.dumps({"case": str(case), "trials": [*map(dataclasses.asdict, trials.values())]}))
