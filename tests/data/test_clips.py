import tracemalloc

import numpy as np
import toy
from hypothesis import given
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.data.clips import Clips, Held


@given(st.integers(2, 70), st.integers(0, 10**6))
def test_every_clip_keeps_actions_and_frames_aligned(lamp_store, length, index):
    clips = Clips(lamp_store.reader, "frames", length)
    clip = clips[index % len(clips)]
    assert len(clips) == 6 * (71 - length)
    assert len(clip["frames"]) == length
    np.testing.assert_array_equal(toy.lamps(clip["frames"][1:]), clip["actions"] == 1)


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 4]), st.sampled_from([4, 8]), st.integers(1, 3)), min_size=1, max_size=3)
)
def test_hosts_share_out_one_order_however_their_number_and_batch_change(lamp_store, stretches):
    clips, place, seen = Clips(lamp_store.reader, "frames", 67), 0, []
    for hosts, size, steps in stretches:
        by_host = [clips.batches(1, place, size, steps, rows) for rows in np.split(np.arange(size), hosts)]
        seen += [clip.tobytes() for step in zip(*by_host, strict=True) for part in step for clip in part["actions"]]
        place += size * steps
    (whole,) = clips.batches(1, 0, place, 1, range(place))
    assert seen == [clip.tobytes() for clip in whole["actions"]]
    assert len(set(seen[: len(clips)])) == min(place, len(clips))


def test_ten_times_the_store_and_the_steps_take_the_same_memory(tmp_path):
    peaks = []
    for times in (1, 10):
        wm.write_episodes(tmp_path / str(times), toy.SPEC, [toy.episode(0, 1000)] * times)
        tracemalloc.start()
        clips = Clips(wm.open_episodes(tmp_path / str(times)).reader, "frames", 200)
        for _ in clips.batches(0, 0, 2, 10 * times, range(2)):
            pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The larger store has 7 MB. The margin is for the batches that are read ahead.
    assert peaks[1] < peaks[0] + 1_500_000


def test_held_actions_are_the_stores_own_and_a_sample_of_a_large_one(lamp_store):
    held, stored = (Clips(reader, "actions", 9) for reader in (Held(lamp_store.reader), lamp_store.reader))
    np.testing.assert_equal(held.spread(50), stored.spread(50))
    assert Held(lamp_store.reader, most=150).lengths == [70, 70]
