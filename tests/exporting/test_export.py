import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import toy
import turret
from etils import epath

import worldmodel as wm
from worldmodel.cli import main

# The script runs with this package, and the libraries that it builds on, out of reach.
WITHOUT = "import runpy, sys; sys.modules |= dict.fromkeys(['worldmodel', 'parallel', 'flax', 'qwix']); del sys.argv[0]"


@pytest.mark.parametrize(
    ("layout", "options", "grey_levels"),
    [
        ("seq=1", {"precision": "bfloat16"}, 1),
        ("data=2,seq=2,space=2", {"extrapolate": 1}, 1),
        # Two compilations can differ in a last bit, which rounding to eight bits magnifies.
        ("data=2,seq=2,space=2", {"precision": "int8", "extrapolate": 1}, 2),
    ],
)
@pytest.mark.slow
def test_the_script_makes_the_engines_frames_without_the_package(tmp_path, layout, options, grey_levels):
    toy.model(predictor=toy.PREDICTOR).save(epath.Path(tmp_path / "model"))
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = ["export", str(tmp_path / "model"), str(tmp_path / "out"), "--layout", layout, "--worlds", "2", *flags]
    main(command)
    script = [sys.executable, "-c", f"{WITHOUT}; runpy.run_path(sys.argv[0])", "out/play.py", "frames.npy", "5", "blue"]
    child = subprocess.run(script, cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr[-2000:]
    engine = wm.load(tmp_path / "model", layout, **options)
    expected = toy.play(engine, engine.reset(worlds=2), [toy.SPEC.action(blue=1)] * 5)
    assert np.abs(np.load(tmp_path / "frames.npy").swapaxes(0, 1) - expected).max() <= grey_levels
    mistaken = subprocess.run([*script, "green"], cwd=tmp_path, capture_output=True, text=True)
    assert mistaken.stderr.endswith("there is no control 'green'. Choose from: red, blue\n")
    if "data=2" in layout:
        alone = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
        assert "needs 4 cpu" in subprocess.run(script, cwd=tmp_path, env=alone, capture_output=True, text=True).stderr
    with pytest.raises(SystemExit, match="nothing is overwritten"):
        main(command)


@pytest.mark.slow
def test_an_export_carries_the_variables(tmp_path):
    turret.model(turret.store(tmp_path / "store", episodes=2)).save(epath.Path(tmp_path / "model"))
    main(["export", str(tmp_path / "model"), str(tmp_path / "out")])
    script = [sys.executable, "-c", f"{WITHOUT}; runpy.run_path(sys.argv[0])", "out/play.py", "frames.npy", "5", "fire"]
    lines = subprocess.check_output(script, cwd=tmp_path, text=True).splitlines()
    engine = wm.load(tmp_path / "model")
    state = engine.reset()
    for _ in range(5):
        state, _ = engine.step(state, engine.spec.action(fire=1))
    printed = {name: json.loads(values) for name, values in map(str.split, lines)}
    for name, expected in engine.variables(state).items():
        np.testing.assert_allclose(printed[name], expected, atol=1e-3)


def test_an_export_that_failed_can_be_tried_again_but_never_over_other_files(tmp_path, monkeypatch):
    toy.model().save(epath.Path(tmp_path / "model"))
    command = ["export", str(tmp_path / "model"), str(out := tmp_path / "out")]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(np, "savez", mock.Mock(side_effect=OSError(28, "No space left on device")))
        main(command)
    (out / "mine.txt").write_text("mine")
    with pytest.raises(SystemExit, match="nothing is overwritten"):
        main(command)
    (out / "mine.txt").unlink()
    main(command)
    assert sorted(os.listdir(out)) == ["export.json", "play.py", "reset.jax", "starts.npy", "step.jax", "weights.npz"]
