"""Whether the picture lasts: at rest, in long play, and under keys that are held for longer than in any recording."""

import numpy as np
from etils import epath

from worldmodel.engine.engine import Engine
from worldmodel.engine.players import one_key_held, single_keys
from worldmodel.evaluation.scores import Video, by_view, edge_strength, psnr
from worldmodel.pictures import contact_sheet, save_png
from worldmodel.progress import progress_bar

REST_SECONDS = 60
WORLDS = 4
# Each key is held for this share of long play, and looked at so many times.
HELD_SHARE, LOOKS = 0.2, 8


def lasting(engine: Engine, recorded: np.ndarray, frames: int, real: Video, out: epath.Path) -> dict[str, float]:
    rest_psnr, ending = _rested_and_played(engine, recorded, frames)
    held = _held(engine, max(1, round(HELD_SHARE * frames)))
    save_png(out / "long_play.png", contact_sheet(ending[:, ::-2][:, ::-1]))
    save_png(out / "held_keys.png", contact_sheet(held))
    return {
        "rest_psnr": rest_psnr,
        "detail": edge_strength(by_view(ending)) / edge_strength(real),
        # A held key may well end at a blank wall, or at the busiest view. Only noise is busier than that.
        "held_detail": _busiest(by_view(held)) / _busiest(real),
    }


def _rested_and_played(engine: Engine, recorded: np.ndarray, frames: int) -> tuple[float, np.ndarray]:
    """A minute of rest from the stored starts, then `frames` frames of the recorded actions, one clip after another."""
    resting = round(REST_SECONDS * engine.spec.fps)
    script = recorded.reshape(-1, *recorded.shape[2:])
    offsets = np.arange(WORLDS) * len(script) // WORLDS
    state, start = engine.step(engine.reset(worlds=WORLDS), engine.spec.action())
    picture, rested, kept = start, start, []
    with progress_bar("long play", resting + frames) as report:
        for time in range(-resting, frames):
            state, picture = engine.step(
                state, engine.spec.action() if time < 0 else script[(offsets + time) % len(script)]
            )
            picture = np.asarray(picture)
            rested = picture if time < 0 else rested
            # Sixteen moments from the last fifth.
            if time >= 0.8 * frames - 1 and (frames - 1 - time) % max(1, frames // 80) == 0:
                kept.append(picture)
            report(resting + time + 1, "")
    return min(map(psnr, np.asarray(start), rested)), np.stack(kept, axis=1)


def _held(engine: Engine, frames: int) -> np.ndarray:
    """For each key, a few evenly spaced moments of a world in which it is held."""
    keys, rows = len(single_keys(engine.spec)), []
    looks = np.linspace(frames, 0, LOOKS, endpoint=False).round().clip(min=1)
    with progress_bar("held keys", keys) as report:
        for first in range(0, keys, WORLDS):
            action = np.concatenate([one_key_held(engine.spec, 1, key) for key in range(first, first + WORLDS)])
            state, kept = engine.reset(worlds=WORLDS, seed=first), []
            for time in range(1, frames + 1):
                state, picture = engine.step(state, action)
                if time in looks:
                    kept.append(np.asarray(picture))
            rows.extend(np.stack(kept, axis=1)[: keys - first])
            report(len(rows), "")
    return np.stack(rows)


def _busiest(video: Video) -> float:
    return max(edge_strength(frame[None, None]) for clip in video for frame in clip)
