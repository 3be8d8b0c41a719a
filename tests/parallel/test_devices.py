"""Which devices a command has, where they go in a mesh, and how fast they are said to be."""

import importlib.metadata
import itertools
import os
import sys
import time
import types

import jax
import numpy as np
import pytest
import toy
from etils import epath

from parallel import hosts, peak
from parallel.errors import LayoutError
from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from parallel.topology import arranged
from worldmodel.cli import main
from worldmodel.training import curves, log

HAS_CUDA = bool(importlib.metadata.entry_points(group="jax_plugins"))
WITHOUT_A_GPU = pytest.mark.skipif(not HAS_CUDA or os.path.exists("/dev/nvidiactl"), reason="needs CUDA, and no GPU")


def errors_of(command, **variables):
    process = toy.start_command(*command.split(), env=os.environ | variables)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, output) == (1, "")
    return errors


@WITHOUT_A_GPU
@pytest.mark.parametrize(("command", "platforms"), [("bench doom --json", ""), ("export doom out", "cuda,cpu")])
@pytest.mark.slow
def test_cuda_that_cannot_start_stops_a_command(command, platforms):
    (line,) = (each for each in errors_of(command, JAX_PLATFORMS=platforms).splitlines() if "error:" in each)
    assert "cuda" in line and "JAX_PLATFORMS=cpu" in line


@pytest.mark.slow
def test_libtpu_that_cannot_start_stops_a_command(tmp_path):
    """The package is a stand-in, whose library is no library."""
    (tmp_path / "libtpu.py").write_text("def get_library_path(): return __file__\ndef configure_library_path(): pass\n")
    errors = errors_of("train tiny", JAX_PLATFORMS="", PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}")
    assert "libtpu, and can't use it" in errors and "Traceback" not in errors


@pytest.mark.slow
def test_asking_for_virtual_devices_is_asking_for_the_cpu():
    errors = errors_of("eval nowhere --devices 3 --layout seq=2", JAX_PLATFORMS="")
    assert errors.startswith("Devices: 3 × cpu. Using 2, as seq=2,space=1") and "no model at nowhere" in errors


def tpus(kind, sides, slices=1):
    """In JAX's order, in which each host has two by two."""
    places = sorted(itertools.product(*map(range, sides)), key=lambda at: (at[2], at[1] // 2, at[0] // 2, at[1], at[0]))
    fields = dict(platform="tpu", device_kind=kind, core_on_chip=0)
    return [types.SimpleNamespace(**fields, coords=at, slice_index=n) for n in range(slices) for at in places]


def hops(ring):
    return np.abs(np.diff([device.coords for device in ring], axis=0)).sum(axis=1)


@pytest.mark.parametrize(
    ("kind", "sides", "shape"),
    [
        ("TPU v5 lite", (4, 4, 1), (1, 1, 1, 16)),
        ("TPU v5 lite", (16, 16, 1), (16, 16, 1, 1)),
        ("TPU v4", (4, 4, 4), (4, 4, 1, 4)),
    ],
)
def test_neighbours_on_the_busiest_axis_are_neighbours_on_the_torus(kind, sides, shape):
    devices, busiest = tpus(kind, sides), next(size for size in shape[::-1] if size > 1)
    assert max(hops(devices[:busiest])) > 1
    assert all(max(hops(ring)) == 1 for ring in arranged(devices, shape).reshape(-1, busiest))


@pytest.mark.parametrize("sides", [(2, 2, 1), (2, 4, 1), (4, 4, 1), (4, 8, 1), (2, 2, 2), (4, 4, 12)])
def test_every_layout_of_a_slice_has_each_chip_once(sides):
    whole = tpus("TPU v5p" if sides[2] > 1 else "TPU v6 lite", sides)
    for devices in (whole, whole[:3]):
        sizes = [size for size in range(1, len(devices) + 1) if len(devices) % size == 0]
        for shape in itertools.product(sizes, sizes, sizes[:2], sizes):
            if np.prod(shape) == len(devices):
                assert sorted(map(id, arranged(devices, shape).flat)) == sorted(map(id, devices))


def test_only_the_batch_spans_slices():
    devices = list(np.random.default_rng(0).permutation(np.array(tpus("TPU v5 lite", (2, 4, 1), slices=4))))
    for shape in ((4, 1, 1, 8), (8, 2, 1, 2), (2, 4, 2, 2)):
        numbers = np.vectorize(lambda device: device.slice_index)(arranged(devices, shape))
        assert not np.ptp(numbers, axis=(2, 3)).any() and (shape[0] < 4 or not np.ptp(numbers, axis=1).any())
    with pytest.raises(LayoutError, match="multiple of 4"):
        arranged(devices, (2, 1, 1, 16))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can keep a process to some cores")
def test_a_process_counts_its_own_cores():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
        assert hosts.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_peak_is_not_lowered_by_other_work_on_the_machine(monkeypatch):
    """Each product here waits a second for a core, by every clock but the process's own."""
    waited = itertools.count()
    real = peak.timeit.repeat

    def busy(product, timer, **options):
        return real(product, timer=lambda: timer() + next(waited) * (timer is not time.process_time), **options)

    monkeypatch.setattr(peak.timeit, "repeat", busy)
    monkeypatch.setattr(peak, "matmul_rate", peak.matmul_rate.__wrapped__)
    assert peak.peak_rate(DeviceMesh(Layout(), jax.devices("cpu")).jax_mesh, "float32") > 2 * 1024**3 * hosts.cores()


@pytest.mark.parametrize("steps", [2, 10, 11, 21, 23])
def test_no_share_is_overstated_when_the_last_two_steps_are_heard_of_at_once(steps, tmp_path, monkeypatch):
    """Each step takes a second, of which half is the wait for its batch, and runs at 50% of the peak."""
    now, seen = [0.0], []
    monkeypatch.setattr(log, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(curves.Curves, "add", lambda _, step, figures: seen.append(figures))
    with log.open_log("codec", epath.Path(tmp_path), range(steps), 8, 0.5, None) as written:
        for step in range(1, steps + 1):
            now[0] = min(step + 0.99, steps)
            written.add({"loss": 1.0, "gradient_norm": 1.0}, 0.5, 0)
            if step % log.LOG_EVERY == 0 or step == steps:
                written.write(step, steps, {})
    for figures in seen:
        assert (figures["mfu"], figures["input_wait"]) == pytest.approx((0.5, 0.5), abs=0.06)
        assert figures["frames_per_second"] == pytest.approx(8, abs=1)


@pytest.mark.parametrize("flags", ["bench nowhere --layouts all", "train tiny --layout auto --data nowhere"])
def test_the_devices_are_named_before_a_layout_is_settled(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="nowhere"):
        main(flags.split())
    assert capsys.readouterr().err.startswith("Devices: 9 × cpu, with JAX")
