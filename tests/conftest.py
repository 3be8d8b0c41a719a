import gc
import importlib.metadata
import os
import pathlib
import tempfile

# Before JAX starts, and inherited by every command that the tests run.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# With JAX_PLATFORMS=cuda,cpu the tests of the kernels run them on the GPU as well.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "9"
# Most of the tests' time would be spent compiling. Later releases of XLA refuse the second flag.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
# Or each command that the tests start would compile JAX's source again.
os.environ["PYTHONDONTWRITEBYTECODE"] = ""
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
    # The kernels' trials are made afresh, and the user's own are left alone.
    os.environ["WORLDMODEL_KERNEL_CACHE"] = os.path.join(_cache.name, "kernels")

import hypothesis
import jax
import pytest
import shapes  # noqa: F401
import toy

import worldmodel as wm
from worldmodel.engine.placing import place

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def without_old_programs():
    """Each has memory maps of its own, and Linux gives a process 65,530. Those that are needed again are on disk."""
    yield
    maps = pathlib.Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 15_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def doom():
    return wm.load("doom")


@pytest.fixture(scope="session")
def doom_store(tmp_path_factory):
    # Here and below, so that the kernels' tests run on a GPU machine that has neither the games nor the loader.
    from worldmodel.games.recording import record

    return record("doom", tmp_path_factory.mktemp("doom") / "store", frames=1024, seed=4242)


@pytest.fixture(scope="session")
def lamp_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("lamp") / "store"
    wm.write_episodes(path, toy.SPEC, (toy.episode(seed, 70) for seed in range(6)))
    return wm.open_episodes(path)


@pytest.fixture(scope="session")
def lamp_run(lamp_store, tmp_path_factory):
    from worldmodel.training.run import train

    run = tmp_path_factory.mktemp("lamp") / "run"
    train(toy.RECIPE, lamp_store, run, place(None))
    return run


@pytest.fixture(scope="module")
def browser():
    from chromium import launched

    with launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def without_pictures():
    """They would take most of the time."""
    from worldmodel.training.samples import Samples

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Samples, "_played", lambda *_: (None, {}))
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whichever of these came first would pay for the training."""
    for item in items:
        if {"lamp_run", "finished"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
