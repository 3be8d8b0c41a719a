import asyncio
import collections

import delay
import echo
import numpy as np
import pytest
import simplejpeg
import toy
from hypothesis import given
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.play import rollback
from worldmodel.play.inputs import Inputs
from worldmodel.play.link import Link
from worldmodel.play.service import Service
from worldmodel.play.world import Move

SPEC = wm.Spec(8, 8, 1, 10, ["fire", wm.Control("look", "movement", -9, 9)])
EVENT = st.tuples(st.integers(0, 3), st.integers(0, 6), st.booleans(), st.integers(-3, 3))


def actions_of(arrivals, frames, reach):
    """As the frames have them in the end. `arrivals` has the inputs that come before each."""
    inputs, taken = Inputs(SPEC), {}
    for frame in range(frames):
        for action, belongs in arrivals[frame]:
            inputs.hold(action, belongs)
        first = inputs.place(max(0, frame - reach), frame)
        assert first >= frame - reach
        taken |= {each: inputs.at(each).tolist() for each in range(first, frame + 1)}
    return taken


@given(st.lists(EVENT, max_size=20))
def test_late_inputs_give_the_actions_of_prompt_ones_and_later_ones_still_count(events):
    prompt, late, frame, arrival = collections.defaultdict(list), collections.defaultdict(list), 0, 0
    for gap, lateness, fire, look in events:
        frame += gap
        arrival = max(arrival, frame + lateness)
        for arrivals, at in ((prompt, frame), (late, arrival)):
            arrivals[at].append((SPEC.action(fire=fire, look=look), frame))
    assert actions_of(late, 70, 6) == actions_of(prompt, 70, 0)
    fire, look = np.sum([*actions_of(late, 70, 2).values()], axis=0)
    assert look == sum(event[3] for event in events) and (fire > 0) == any(event[2] for event in events)


def test_a_frame_from_the_future_is_the_next():
    assert actions_of(collections.defaultdict(list, {1: [(SPEC.action(fire=1), 2**32)]}), 3, 2)[1] == [1, 0]


@pytest.mark.parametrize("stamps", [True, False])
def test_two_far_players_end_in_the_world_that_has_no_delay(stamps, monkeypatch):
    monkeypatch.setattr(rollback, "LONGEST_WAIT", 60)
    engine, scripts = (
        toy.engine(echo.model(echo.TallyConfig)),
        [delay.script(echo.SPEC.controls, 20, 50, s) for s in (0, 1)],
    )
    pictures = asyncio.run(delay.played(Service.of(engine, fps=30, rollback=5), scripts, 80, 0.1, 0.03, stamps))
    last, held, actions = max(pictures), [{}, {}], []
    for frame in range(last + 1):
        given = [script.get(frame - 1, [now]) for script, now in zip(scripts, held, strict=True)]
        actions, held = [*actions, [echo.SPEC.action(**each[0]) for each in given]], [each[-1] for each in given]
    wanted = echo.read(toy.play(engine, engine.reset(), actions)[0, -1, 0])
    assert (echo.read(simplejpeg.decode_jpeg(pictures[last])[:, : echo.SPEC.width]) == wanted) == stamps


def test_a_late_tap_is_in_the_past_and_in_what_a_mark_keeps(monkeypatch):
    monkeypatch.setattr(rollback, "LONGEST_WAIT", 60)
    service = Service.of(toy.engine(echo.model(echo.TallyConfig)), fps=2, rollback=5)
    rest, tap = (np.stack([echo.SPEC.action(throttle=each)] * 2) for each in (0, 1))

    async def rewound(*steps):
        await (world := service.enter()).restart()
        for action, revised in steps:
            (frame,) = await service.step([Move(world, action, service.at_first, np.zeros(2, bool), revised)])
        await world.resume(world.earlier(0))
        (after,) = await service.step([Move(world, rest, service.at_first, np.zeros(2, bool))])
        return frame.revised, await after.jpeg

    revised, late = asyncio.run(rewound((rest, []), (rest, []), (rest, []), (rest, [tap, rest])))
    np.testing.assert_array_equal(revised, [tap, rest])
    prompt, idle = [asyncio.run(rewound((rest, []), (each, []), (rest, []), (rest, [])))[1] for each in (tap, rest)]
    assert late == prompt != idle


def test_replays_use_only_the_time_that_ticks_leave():
    spare = rollback.SpareTime(fps=20, step_seconds=0.01)
    assert spare.frames == 15
    for _ in range(20):
        spare.after_tick(0.06)
    assert spare.frames == 0
    spare.after_tick(0.015)
    assert spare.frames == 3


def streamed(trip, bytes_a_second, seconds=60, fps=20):
    """The last ten seconds' frames, as their quality and how old they are on arrival. A whole frame has 20 kB."""
    link, acknowledged, free_at, waiting, shown = Link(), collections.deque(), 0.0, None, []
    for now in np.arange(0, seconds, 0.002):
        while acknowledged and acknowledged[0] <= now:
            link.shown(acknowledged.popleft())
        if round(now / 0.002) % round(500 / fps) == 0:
            if waiting is not None:
                link.dropped()
            waiting = now
        if waiting is not None and link.has_room:
            free_at = max(free_at, now) + 200 * (link.quality / 2 if link.quality else 100) / bytes_a_second(now)
            acknowledged.append(free_at + trip)
            link.sent(now)
            shown += [(link.quality or 100, free_at - waiting)] * bool(now > seconds - 10)
            waiting = None
    return np.array(shown).T


@pytest.mark.parametrize("trip", [0.001, 0.25, 0.6])
def test_a_far_page_gets_every_frame_as_it_was_made(trip):
    quality, _ = streamed(trip, lambda now: 1e7)
    assert len(quality) >= 198 and quality.min() == 100


@pytest.mark.parametrize(("rate", "frames"), [(150e3, 180), (20e3, 80)])
def test_a_narrow_link_gets_smaller_and_then_fewer_frames_and_no_stale_ones(rate, frames):
    quality, age = streamed(0.05, lambda now: rate)
    assert len(quality) >= frames and quality.mean() < 90 and np.median(age) < 0.5


def test_the_quality_comes_back_with_the_link():
    assert streamed(0.05, lambda now: 20e3 if now < 20 else 1e7)[0].min() == 100
