"""`worldmodel eval`: rollouts on recorded episodes, their scores, and the report."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath

from worldmodel.core.codec import Codec
from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.data.captions import steady_clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.replay import replay
from worldmodel.evaluation.action_prediction import hit_rates
from worldmodel.evaluation.judging import Rules
from worldmodel.evaluation.long_play import lasting
from worldmodel.evaluation.measures import consistency, diversity, persistency
from worldmodel.evaluation.round_trip import round_trip
from worldmodel.evaluation.rules import kept, whole_games
from worldmodel.evaluation.scores import SPAN, Video, by_view, score
from worldmodel.evaluation.things import has_still_camera, score_things
from worldmodel.evaluation.verdict import verdict
from worldmodel.evaluation.video import write_video
from worldmodel.layers.resnet import ResNet
from worldmodel.pictures import comparison_sheet, save_png
from worldmodel.progress import progress_bar, say

CLIP_FRAMES = 65
# Worlds in one step. The memory for a step then doesn't grow with the number of clips.
WORLDS = 8
SHOWN_CLIPS = 8
SHOWN_FRAMES = [0, 2, 4, 8, 12, 16, 24, 32, 48, 64]

Scores = dict[str, dict[str, Any]]


def evaluate(
    engine: Engine,
    codec: Codec,
    store: Episodes,
    out: epath.Path,
    clips: int,
    long_play: int,
    resnet: ResNet | None = None,
    rules: Rules | None = None,
    rollouts: int = 0,
    games: int = 0,
    on_table: Callable[[Scores], None] = lambda scores: None,
) -> Scores:
    """Writes the report into `out`, and returns its scores. `on_table` gets the first of them, before the slow ones."""
    if any(getattr(store.spec, part) != getattr(engine.spec, part) for part in ("frame_shape", "fps", "controls")):
        raise UserError(f"The store has {store.spec}. The model has {engine.spec}. Use a store of the model's game.")
    context = engine.config.dynamics.context_frames
    context = max(1, min(context, max(store.reader.lengths, default=0) - CLIP_FRAMES + 1))
    names = [name for name in engine.spec.variables if name in store.spec.variables]
    batch = steady_clips(store.reader, context - 1 + CLIP_FRAMES, clips, beside=names)
    given, real, actions = batch["frames"][:, :context], batch["frames"][:, context - 1 :], batch["actions"]
    others = np.concatenate([actions[:, : context - 1], np.roll(actions[:, context - 1 :], clips // 2, 0)], axis=1)

    say("Compiling …")
    videos, skips = {"real": real}, []
    with progress_bar("rollouts", 2 * clips) as report:
        for done, (name, moves) in enumerate({"generated": actions, "with another clip's actions": others}.items()):
            parts = []
            for first in range(0, clips, WORLDS):
                some = np.s_[first : first + WORLDS]
                known = {name: batch[name][some] for name in names}
                parts.append(replay(engine, given[some], moves[some], lambda state: skips.extend(state.skipped), known))
                report(done * clips + first + len(parts[-1]), "")
            videos[name] = np.concatenate(parts)
    real_views, true_views, other_views = map(by_view, videos.values())
    scores = _table(real, {"true_actions": true_views, "other_actions": other_views}, codec, store.spec)
    scores["clips"]["differ_in_actions"] = not np.array_equal(actions, others)
    on_table(scores)
    scores["extrapolation"] = {"skipped": float(np.mean(skips[: len(skips) // 2]))}
    if engine.action_predictor is not None:
        scores["guessing"] = hit_rates(engine.action_predictor, store)
    if resnet:
        scores["consistency"] = consistency(resnet, real_views, true_views)
    if engine.program.plays_itself:
        scores["diversity"] = diversity(engine, given, actions, WORLDS)
    scores["persistency"] = persistency(engine, given, WORLDS)
    if rules and rollouts:
        scores |= kept(engine, store, rules, rollouts, WORLDS)
    if rules and games:
        scores["games"] = whole_games(engine, rules, games, WORLDS)

    say("Writing the report …")
    out.mkdir(parents=True, exist_ok=True)
    for name, generated in (("rollouts", true_views), ("rollouts_other_actions", other_views)):
        with (out / f"{name}.npz").open("wb") as file:
            np.savez_compressed(file, real=real_views, generated=generated)
    write_video(out / "side_by_side.mp4", {name: video[:SHOWN_CLIPS] for name, video in videos.items()}, store.spec.fps)
    shown = np.s_[:SHOWN_CLIPS, SHOWN_FRAMES]
    save_png(out / "side_by_side.png", comparison_sheet(real[shown], videos["generated"][shown]))
    if long_play:
        scores["long_play"] = lasting(engine, actions, long_play, real_views, out)
    scores["verdict"] = verdict(scores)._asdict()
    (out / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
    return scores


def _table(real: np.ndarray, generated: dict[str, Video], codec: Codec, spec: Spec) -> Scores:
    """The model's rows, between the best that its codec allows and a picture that never moves."""
    # Only a clip's two ends are scored.
    ends = np.r_[: SPAN + 1, -SPAN - 1 : 0]
    views, rows = by_view(real)[:, ends], dict[str, Any]()
    is_still = has_still_camera(views)
    with progress_bar("scoring", len(generated) + 2) as report:
        decoded = by_view(round_trip(codec, real[:, ends], spec))
        frozen = np.broadcast_to(views[:, :1], views.shape)
        for name, video in (generated | {"codec": decoded, "frozen": frozen}).items():
            drawn = video[:, ends]
            drawn[:, 0] = views[:, 0]
            rows[name] = score(views, drawn)
            # Against the real first frame, all that the codec softens would seem to move.
            drawn[:, 0] = (frozen if video is frozen else decoded)[:, 0]
            rows[name] |= score_things(views, drawn) if is_still else {}
            report(len(rows), "")
    return rows | {"clips": {"has_still_camera": is_still}}
