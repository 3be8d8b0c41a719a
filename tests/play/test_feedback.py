"""From a marked moment to a recording of the same controls in the real game."""

import echo
import numpy as np
import pytest
from etils import epath
from guests import ROOM, Guest, scenario, serving
from PIL import Image

import worldmodel as wm
from worldmodel.games.job import Job
from worldmodel.games.recording import record_job
from worldmodel.play import feedback, marks
from worldmodel.play.room import Sent
from worldmodel.play.world import as_jpeg
from worldmodel.recipes import race


async def mark(client, key):
    return (await client.post("/feedback", params={"room": ROOM, "key": key})).status


@scenario
async def test_a_mark_keeps_the_frames_since_the_reset_beside_the_controls_that_led_to_them(tmp_path):
    async with serving(feedback=epath.Path(tmp_path)) as client:
        player = await Guest.of(client, name="<script>x</script>")
        await player.comes_to_see("", "", count=60)
        await player.send("reset")
        while (await player.sees())[2] > 30:
            pass
        await player.send("switches", extrapolate=False, speculate=False, autopilot=True)
        await player.hold(throttle=1)
        await player.comes_to_see("throttle", "brake")
        assert [await mark(client, key) for key in ("wrong", player.news["key"], player.news["key"])] == [403, 204, 429]
    (episode,) = wm.open_episodes(tmp_path)
    own, other, counts = zip(*(echo.read(frame[0]) for frame in episode.frames), strict=True)
    assert np.all(np.diff(counts) == 1)
    assert [name == "throttle" for name in own[1:]] == episode.actions[:, 0, 0].tolist()
    assert [name == "brake" for name in other[1:]] == episode.actions[:, 1, 1].tolist()
    assert (own[0], own[-1]) == ("", "throttle")
    page = (tmp_path / "gallery/index.html").read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page
    assert Image.open(tmp_path / "gallery/0.webp").n_frames > 1


@scenario
async def test_the_folder_is_private(tmp_path):
    async with serving(feedback=epath.Path(tmp_path, "feedback", "echo")) as client:
        player = await Guest.of(client)
        await player.comes_to_see("", "", count=3)
        assert await mark(client, player.news["key"]) == 204
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("feedback", "feedback/echo")] == [0o700] * 2


@scenario
async def test_a_full_or_foreign_folder_is_left_as_it_is_and_play_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(marks, "MAX_MARKS", 2)
    monkeypatch.setattr(feedback, "REST_SECONDS", 0)
    wm.write_episodes(tmp_path / "foreign", echo.SPEC, [])
    for name, answers, cause in (("full", [204, 204, 507], "is full"), ("foreign", [507], "something else")):
        async with serving(feedback=epath.Path(tmp_path, name)) as client:
            player = await Guest.of(client)
            await player.comes_to_see("", "", count=3)
            assert [await mark(client, player.news["key"]) for _ in answers] == answers
            await player.hold(brake=1)
            await player.comes_to_see("brake", "")
        assert cause in capsys.readouterr().err
        assert len(wm.open_episodes(tmp_path / name)) == answers.count(204)


def test_a_game_with_variables_can_be_marked(tmp_path):
    spec = echo.SPEC.with_variables(["lives"])
    sent = Sent(None, as_jpeg(np.zeros(spec.frame_shape, np.uint8)), np.tile(spec.action(), (spec.players, 1)))
    marks.keep_mark(epath.Path(tmp_path, "marks"), spec, [sent] * 3, "")
    assert wm.open_episodes(tmp_path / "marks").reader.lengths == [3]


def test_every_marks_controls_are_replayed_whole_in_the_real_game(tmp_path):
    scripts = np.zeros((2, 10, 2, 3), np.float32)
    scripts[..., 2] = np.random.default_rng(0).uniform(-1, 1, (2, 10, 2))
    frames = np.zeros((11, *race.SPEC.frame_shape), np.uint8)
    wm.write_episodes(tmp_path / "marks", race.SPEC, [wm.Episode(frames, script) for script in scripts])
    job = Job("race", 0, size=(48, 32), replay=str(tmp_path / "marks"))
    played = record_job(job, tmp_path / "again", 100, processes=1)[0].actions
    for script in scripts:
        assert any(np.array_equal(played[at : at + 10], script) for at in range(90))
    with pytest.raises(wm.UserError, match="other controls"):
        record_job(Job("doom", 0, replay=job.replay), tmp_path / "doom", 100)
