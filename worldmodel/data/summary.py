"""What is in a store."""

import dataclasses

import numpy as np

from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.errors import UserError
from worldmodel.pictures import Picture, contact_sheet

SHEET_ROWS, SHEET_COLUMNS = 6, 8
# Below this a model learns the recording by heart, and not the game.
ENOUGH_FRAMES = 20_000


@dataclasses.dataclass(frozen=True)
class Summary:
    episodes: int
    frames: int
    bytes_on_disk: int
    use: dict[str, float]
    """For each control, the share of actions in which it is not at rest."""
    resting: float
    """The share of actions with every control at rest."""
    unchanged: float
    """The share of frames that equal the one before."""
    sheet: Picture

    def warnings(self) -> list[str]:
        found = [f"{name} is never used, so a model can't learn it." for name, use in self.use.items() if use == 0]
        found += [f"{name} is never at rest, so a model can't learn it." for name, use in self.use.items() if use == 1]
        if self.resting == 0:
            found.append("Nobody ever lets go of everything, so a model won't learn to keep still.")
        if self.unchanged > 0.5:
            found.append("Most frames repeat the one before. Check the capture's frame rate.")
        if self.frames < ENOUGH_FRAMES:
            found.append(f"{self.frames:,} frames is enough for a test. A good model needs {ENOUGH_FRAMES:,} or more.")
        return found


def summarise(store: Episodes) -> Summary:
    """Reads every record, a few at a time, and so also finds any that is damaged."""
    if not len(store):
        raise UserError(f"{store.path} holds no episodes yet. Record some into it.")
    rest, lengths = store.spec.action(), store.reader.lengths
    used, resting, unchanged = np.zeros(len(rest)), 0, 0
    for episode, length in enumerate(lengths):
        for start in range(0, length, 255):
            piece = store.reader.read(episode, start, min(start + 256, length))
            is_used = piece["actions"][:255] != rest
            used += is_used.sum(axis=(0, 1))
            resting += int((~is_used.any(axis=-1)).sum())
            unchanged += sum(map(np.array_equal, piece["frames"], piece["frames"][1:]))
    steps = max(1, sum(lengths) - len(lengths))
    samples = Clips(store.reader, "frames", 1).spread(SHEET_ROWS * SHEET_COLUMNS)["frames"]
    return Summary(
        episodes=len(lengths),
        frames=sum(lengths),
        bytes_on_disk=sum(file.stat().length for file in store.path.glob("part-*")),
        use=dict(zip(store.spec.controls, (used / (steps * store.spec.players)).tolist(), strict=True)),
        resting=resting / (steps * store.spec.players),
        unchanged=unchanged / steps,
        sheet=contact_sheet(samples.reshape(SHEET_ROWS, SHEET_COLUMNS, *store.spec.frame_shape)),
    )
