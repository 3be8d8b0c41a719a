"""What host 0 makes of each checkpoint: the playable model, a picture of what it can do, and its rollouts' scores."""

import concurrent.futures
from collections.abc import Sequence

import jax
import numpy as np
from etils import epath

from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from worldmodel.core.codec import Codec
from worldmodel.data.captions import steady_clips
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.engine.replay import replay
from worldmodel.evaluation.round_trip import round_trip
from worldmodel.evaluation.scores import by_view, score
from worldmodel.evaluation.things import has_still_camera, score_things
from worldmodel.evaluation.verdict import codec_loses_things
from worldmodel.pictures import Picture, comparison_sheet
from worldmodel.progress import say

CODEC_CLIPS, CODEC_FRAMES = 16, 8
SAMPLE_CLIPS, SAMPLE_FRAMES, SAMPLE_COLUMNS = 3, 33, 9
# Real frames that a rollout begins from, at most. One alone doesn't tell which way a ball is going.
SAMPLE_CONTEXT = 4

Sample = tuple[Picture | None, dict[str, float]]


class Samples:
    def __init__(self, store: Episodes, held_out: Sequence[int], folder: epath.Path, mesh: DeviceMesh) -> None:
        self._store, self._held_out, self._folder, self._mesh = store, held_out, folder, mesh
        self._writer = concurrent.futures.ThreadPoolExecutor(1)
        self._writing = self._writer.submit(lambda: None)
        self._program: tuple[object, Program] | None = None

    def publish(self, model: Model) -> None:
        """Writes it while training goes on."""
        self._writing.result()
        self._writing = self._writer.submit(model.save, self._folder)

    def finish(self) -> None:
        self._writer.shutdown()
        self._writing.result()

    def of_codec(self, codec: Codec, frames: Clips) -> Sample:
        real = frames.spread(CODEC_FRAMES)["frames"][:, 0]
        return comparison_sheet(real[None], round_trip(codec, real, self._store.spec)[None]), {}

    def warn_of_lost_things(self, codec: Codec) -> None:
        """Before hours go into a world model that could never draw them."""
        reader = self._store.reader
        real = steady_clips(reader, min(CODEC_FRAMES, max(reader.lengths)), CODEC_CLIPS, self._held_out)["frames"]
        if has_still_camera(views := by_view(real)):
            scores = score_things(views, by_view(round_trip(codec, real, self._store.spec)))
            if fault := codec_loses_things(scores):
                say(f"warning: {fault}")

    def of_part(self, model: Model, part: str) -> Sample:
        """Rollouts on the held-out episodes, or with none on the others, if that part draws frames."""
        self.publish(model)
        return self._played(model, part == "predictor") if part in ("dynamics", "predictor") else (None, {})

    def _played(self, model: Model, extrapolates: bool) -> Sample:
        reader, names = self._store.reader, model.config.spec.variables
        longest = max(reader.lengths[episode] for episode in self._held_out or range(len(reader.lengths)))
        context = max(1, min(SAMPLE_CONTEXT, model.config.dynamics.context_frames, longest // 2))
        clips = steady_clips(reader, min(context - 1 + SAMPLE_FRAMES, longest), SAMPLE_CLIPS, self._held_out, names)
        real = clips["frames"][:, context - 1 :]
        try:
            engine, known = self._engine(model, extrapolates), {name: clips[name] for name in names}
            generated = replay(engine, clips["frames"][:, :context], clips["actions"], variables=known)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            say("warning: this host's devices have no room to play the model beside its training, so it has no sample.")
            return None, {}
        scores = score(by_view(real), by_view(generated))
        columns = np.linspace(0, generated.shape[1] - 1, SAMPLE_COLUMNS).astype(int)
        picture = comparison_sheet(real[:, columns], generated[:, columns])
        return picture, {f"rollout_{name}": value for name, value in scores.items()}

    def _engine(self, model: Model, extrapolates: bool) -> Engine:
        if not self._program or self._program[0] != model.config:
            # A model that training has to split may not fit one chip.
            devices = self._mesh.jax_mesh.local_devices
            layout = Layout(seq=len(devices), weights="sharded") if self._mesh.fsdp.size > 1 else Layout()
            self._program = (
                model.config,
                Program(model.config, DeviceMesh(layout, devices), Options(extrapolate=float(extrapolates))),
            )
        return Engine(model, self._program[1])
