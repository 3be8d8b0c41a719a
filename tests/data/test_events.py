import numpy as np
import pytest

from worldmodel.data.clips import Clips
from worldmodel.data.events import rare_events, rewards_and_ends


class Flashes:
    """A corner that flickers for ever, a place that changes at every 20th step, and one that does once."""

    lengths = [700, 3, 90]  # noqa: RUF012

    def __init__(self, dtype):
        self._dtype = dtype

    def read(self, index, start, stop):
        steps, latents = np.arange(start, stop), np.zeros((stop - start, 1, 40, 70, 1), self._dtype)
        latents[:, 0, 0, 0, 0], latents[:, 0, 20, 30, 0] = steps % 2, steps // 20 % 2
        latents[:, 0, 39, 69, 0] = steps >= (515, 0, 0)[index]
        moves = steps[steps < self.lengths[index] - 1]
        outcomes = {"rewards": np.where(moves % 256 == 255, 1, np.nan)[:, None], "ends": 1.0 * (moves == 600)}
        return outcomes | {"latents": latents, "at": np.stack([np.full_like(steps, index), steps], axis=1)}


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_an_event_is_a_change_at_a_quiet_place_and_the_rarest_weighs_most(dtype):
    events = rare_events(Flashes(dtype))
    expected = sorted([(0, 515), *((n, step) for n in (0, 2) for step in range(20, Flashes.lengths[n], 20))])
    assert [*zip(events.sequences, events.steps, strict=True)] == expected
    assert expected[events.weights.argmax()] == (0, 515)


def test_a_share_of_the_training_clips_end_on_an_event_and_none_is_held_out():
    reader = Flashes(np.uint8)
    training, validation = Clips(reader, "at", 6, ()).favouring(rare_events(reader), 0.5).split([2])

    def ends(clips, place, count):
        return np.concatenate([batch["at"][:, -1] for batch in clips.batches(0, place, 20, count, range(20))])

    drawn = ends(training, 0, 30)
    is_after_one = (drawn[:, 1] % 20 < 3) | np.isin(drawn[:, 1], (515, 516, 517))
    assert is_after_one.mean() == pytest.approx(0.5 + 0.5 * 3 / 20, abs=0.06) and not drawn[:, 0].any()
    np.testing.assert_array_equal(ends(training, 200, 2), drawn[200:240])
    pairs = Clips(reader, "at", 2, ()).favouring(rare_events(reader), 1)
    assert set(ends(pairs, 0, 5)[:, 1] % 20) <= {0, 515 % 20}
    assert len({step for _, step in ends(validation, 0, 4)}) == 80


def test_a_reward_or_an_end_is_an_event_of_the_frame_that_it_led_to():
    events = rewards_and_ends(Flashes(np.uint8))
    assert events.steps.tolist() == [256, 512, 601] and not events.sequences.any() and events.weights.argmax() == 2
