"""Game variables, from a log's columns and from the HUD. Each frame shows its number, and most variables follow it."""

import json
import math
import pathlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from footage import (
    FRAMES,
    HEIGHT,
    WIDTH,
    codes,
    column,
    empty_source,
    encoded,
    import_one_more_episode,
    imported,
    numbered,
    numbers_in,
    write_log,
    write_video,
)

from worldmodel.cli import main
from worldmodel.core.errors import UserError
from worldmodel.core.variables import Variable
from worldmodel.data.importing import Settings, copying, import_recordings
from worldmodel.data.store import Episodes
from worldmodel.recipes.platformer import physics, picture

source = pytest.fixture(empty_source, name="source")
ALL, W = list(range(FRAMES)), (codes() & 1).tolist()
LAMP = '[{}]\nkind = "lamp"\nbox = [{}]\nlit = "#ffffff"\nunlit = "#000000"\n'
# On the last stripe of a frame's number.
ODD = "size = [48, 32]\n" + LAMP.format("odd", "42, 0, 48, 32") + 'variable = "flag"\n'


def write(source, header, rows, name="a", views=1):
    video = write_video(source / f"{name}.mp4", np.concatenate([numbered(ALL)] * views, axis=2))
    video.with_suffix(".csv").write_text("\n".join([header, *rows]) + "\n")


def hud(source, text):
    (source.parent / "hud.toml").write_text(text)
    return str(source.parent / "hud.toml")


def values(store, name, player=0):
    return [episode.extras[name][:, player].tolist() for episode in store]


def test_each_kind_is_read_from_a_spreadsheet_and_is_no_control(source):
    lives = {0: 3, 10: 2, 20: 1}
    rows = [f"{W[n]};{lives.get(n, '')};{n},5;0,{n:02};{'WAHR' if n > 6 else 'falsch'}\r\n;;;;" for n in ALL]
    write(source, "W;Lives Left; X ;YAW;door", rows)
    store, report = imported(source, variables="lives_left,X=position,yaw=radians,door=flag")
    kinds = Variable("X", "position"), Variable("yaw", "angle", period=math.tau), Variable("door", "flag")
    assert store.spec.variable_details == (Variable("lives_left"), *kinds) and store.spec.controls == ("w",)
    assert values(store, "lives_left") == [[3 - n // 10 for n in ALL]]
    assert values(store, "X") == [[n + 0.5 for n in ALL]] and values(store, "door") == [[n > 6 for n in ALL]]
    assert values(store, "yaw")[0] == pytest.approx([n / 100 for n in ALL])
    assert "a.mp4: control: w; variables: lives_left (count), X (position), yaw (angle," in str(report)


@pytest.mark.parametrize("settings", [{}, {"fps": 10}, {"fps": 40}, {"shift": 2}, {"shift": -3, "fps": 10}])
@pytest.mark.parametrize("rows_a_frame", [0, 1, 3])
def test_a_value_stays_with_its_picture(source, settings, rows_a_frame):
    if rows_a_frame:
        moments = np.arange(FRAMES * rows_a_frame) / rows_a_frame
        write(source, "time,w,n", [f"{n / 20:.4f},{W[int(n)]},{n}" for n in moments])
    else:
        write(source, "w,n", [f"{W[n]},{n}" for n in ALL])
    store, _ = imported(source, variables="n=position", **settings)
    assert values(store, "n") == numbers_in(store)


@pytest.mark.parametrize("clock", ["frame", "time"])
def test_no_value_crosses_a_gap(source, clock):
    # After the gap, the timed rows come a little late.
    stamps = ALL if clock == "frame" else [n / 20 + 0.005 * (n == 14) for n in ALL]
    write(source, f"{clock},w,n", [f"{stamps[n]},{W[n]},{n}" for n in [*ALL[:9], *ALL[14:]]])
    store, _ = imported(source, variables="n")
    assert numbers_in(store) == [ALL[:10], ALL[14:]] and values(store, "n") == [[*ALL[:9], 8], ALL[14:]]


def test_a_variable_that_ends_a_game_still_cuts_there(source):
    write(source, "w,done", [f"{W[n]},{n == 9}" for n in ALL])
    assert values(imported(source, variables="done=flag")[0], "done") == [[0] * 9 + [1], [0] * 14]


def test_among_events_frames_before_the_first_value_are_dropped(source):
    rows = [
        {"time": 0, "key": "w", "event": "down"},
        {"time": 0.12, "player": {"lives": 3}},
        {"time": 0.5, "key": "w", "event": "up", "player": {"lives": 2}},
        {"time": 0.81, "player": {"lives": 1}},
    ]
    write_video(source / "a.mp4", numbered(ALL)).with_suffix(".json").write_text(json.dumps(rows))
    store, report = imported(source, variables="player_lives")
    assert numbers_in(store) == [ALL[3:]] and values(store, "player_lives") == [[3] * 7 + [2] * 7 + [1] * 7]
    assert column(store, "w").tolist() == [1] * 7 + [0] * 13 and "no value from 0.00 to 0.15 s" in str(report)


def test_rows_that_name_their_pictures_may_be_in_any_order(source):
    for number, frame in enumerate(numbered(ALL)):
        (source / f"{number}.png").write_bytes(encoded(frame, "PNG"))
    rows = [f"{n}.png,{W[n]},{'' if n % 2 else n}" for n in np.random.default_rng(0).permutation(FRAMES)]
    (source / "log.csv").write_text("\n".join(["file,w,n", *rows]))
    assert values(imported(source, variables="n")[0], "n") == [[n - n % 2 for n in ALL]]


def test_on_a_split_screen_a_column_of_neither_player_is_shared(source):
    write(source, "p1_w,p2_w,P1 n,n_p2,door", [f"{W[n]},0,{n},{-n},{n % 2}" for n in ALL], views=2)
    settings = {"variables": "n,door=flag", "players": "side-by-side"}
    store, _ = imported(source, **settings)
    assert store.spec.variable_details == (Variable("n"), Variable("door", "flag", shared=True))
    assert store[0].extras["n"].tolist() == [[n, -n] for n in ALL]
    assert store[0].extras["door"].tolist() == [[n % 2] * 2 for n in ALL]

    write(source, "p1_w,p2_w,n,p1_door,p2_door", [f"{W[n]},0,{n},0,1" for n in ALL], "b", views=2)
    assert "has their own door" in import_recordings(source, store.path, Settings(**settings))[1].skipped["b.mp4"]
    both, _ = imported(source, **settings)
    assert not any(each.shared for each in both.spec.variable_details) and values(both, "n", 1)[1] == ALL


def test_players_who_were_recorded_apart_each_have_their_own(source):
    for name, start in (("ann", 0), ("ben", 5)):
        rows = [f"{1_750_000_000 + (start + n / 2) / 20},{W[n // 2]},{n}" for n in range(2 * FRAMES)]
        write(source, "time,w,n", rows, name)
    store, _ = imported(source, variables="n", players="separate")
    assert store[0].extras["n"].tolist() == [[2 * n, 2 * (n - 5)] for n in ALL[5:]]


def test_a_stopped_import_goes_on_unless_a_value_has_changed(source, tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "MAX_EPISODE_FRAMES", 10)
    write(source, "w,n", [f"{W[n]},{n}" for n in ALL])
    import_one_more_episode(source, tmp_path / "out", variables="n")
    main(["import", str(source), str(tmp_path / "out"), "--variables", "n"])
    store = Episodes(tmp_path / "out")
    assert values(store, "n") == numbers_in(store) == [ALL[:9], ALL[8:17], ALL[16:]]
    (source / "a.csv").write_text((source / "a.csv").read_text().replace(",23", ",24"))
    with pytest.raises(UserError, match="has since changed"):
        import_recordings(source, tmp_path / "out", Settings(variables="n"))


def test_a_store_without_variables_is_known_by_what_it_was_before_them(source):
    write(source, "w", map(str, W))
    assert imported(source, variables="none")[0].source == {"recordings": "source"}
    (lamp,) = imported(source, hud=hud(source, ODD.replace("variable", "#")))[0].source["hud"]
    assert list(lamp) == ["name", "kind", "box", "is_upright", "lit", "unlit", "steps"]


@pytest.mark.parametrize(
    ("variables", "cell", "message"),
    [
        ("coins", "500", r"a\.csv has no column coins, which --variables names\. It has: w, n, empty\."),
        ("n,empty", "1", r"a\.csv has no value under empty"),
        ("n", "2.5", r"a\.csv, row 7: n is '2\.5'\. A count is whole.*n=position"),
        ("n=flag", "2", "row 7: n is '2'. A flag is 0 or 1"),
        ("n=position", "nan", "row 7: n is 'nan'. A variable is one plain number"),
        ("n", "20000000", "up to 16,777,216"),
        ("n", '"1,000"', "could mark decimals or thousands"),
        ("n,N", "1", "n is named twice"),
        ("n=number", "1", "NAME=KIND"),
    ],
)
def test_a_bad_column_gets_its_cause(source, variables, cell, message):
    write(source, "w,n,empty", [f"{W[n]},{cell if n == 5 else 1}," for n in ALL])
    with pytest.raises(UserError, match=message):
        imported(source, variables=variables)


def test_vpt_has_variables(source):
    still = {"mouse": {"dx": 0, "dy": 0, "buttons": []}, "keyboard": {"keys": []}}
    rows = [json.dumps(still | {"xpos": n, "isGuiOpen": n > 9}) + "\n" for n in ALL]
    write_video(source / "a.mp4", numbered(ALL)).with_suffix(".jsonl").write_text("".join(rows))
    store, report = imported(source, variables="xpos=position,isGuiOpen=flag")
    assert values(store, "xpos") == [ALL] and values(store, "isGuiOpen") == [[n > 9 for n in ALL]]
    assert report.taken["a.mp4"][0] == "VPT"


def test_minari_has_variables_in_its_infos(source):
    with h5py.File(source / "main_data.hdf5", "w") as file:
        arrays = {"observations": numbered(ALL), "actions": W[:-1], "infos/lives": ALL, "infos/late": ALL[1:]}
        file.create_group("episode_0").update(arrays)
    assert values(imported(source, variables="lives")[0], "lives") == [ALL]
    with pytest.raises(UserError, match=r"no column late.*It has: lives\."):
        imported(source, variables="late")


def test_lerobot_has_variables_in_its_features(source):
    table = {"action": W, "timestamp": np.arange(FRAMES) / 20, "episode_index": [0] * FRAMES, "lives": ALL}
    table |= {"view": [encoded(each, "PNG") for each in numbered(ALL)], "observation.state": [[0, -n] for n in ALL]}
    features = {name: {"dtype": "int64", "shape": [1]} for name in ("action", "lives")}
    features["observation.state"] = {"dtype": "float32", "shape": [2], "names": ["x", "y"]}
    features["view"] = {"dtype": "image", "shape": [HEIGHT, WIDTH, 3]}
    for folder in ("data", "meta"):
        (source / folder).mkdir()
    pq.write_table(pa.table(table), source / "data/0.parquet")
    (source / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.0", "fps": 20, "features": features}))
    store, _ = imported(source, variables="lives,state_y=position")
    assert values(store, "lives") == [ALL] and values(store, "state_y") == [[-n for n in ALL]]
    with pytest.raises(UserError, match=r"no column y.*It has: lives, state_x, state_y\."):
        imported(source, variables="y")


def test_a_format_without_variables_refuses_them(source):
    with h5py.File(source / "a.hdf5", "w") as file:
        file.update({"frame_0_x": np.zeros((4, 4, 3), np.uint8), "frame_0_y": np.zeros(51)})
    with pytest.raises(UserError, match=r"--variables is not read from .*CS:GO"):
        imported(source, variables="lives")


def test_a_hud_of_variables_goes_with_the_log(source):
    write(source, "w,n", [f"{W[n]},{n}" for n in ALL])
    store, report = imported(source, hud=hud(source, ODD), variables="n", shift=1)
    assert values(store, "n") == [ALL[1:]] and values(store, "odd") == [[n % 2 for n in ALL[1:]]]
    assert column(store, "w").tolist() == W[:-2] and not report.skipped and not report.notes


def test_a_hud_shows_a_variable_in_its_own_frame_and_a_control_in_the_next(source):
    frames = numbered(ALL)
    for n in ALL:
        frames[n, :4] = 255 * (np.arange(WIDTH) < 2 * n)[:, None]
        (source / f"{n}.png").write_bytes(encoded(frames[n], "PNG"))
    bar = LAMP.format("fuel", "0, 0, 48, 4").replace("lamp", "bar") + 'variable = "Position"\n'
    file = hud(source, ODD + bar + LAMP.format("w", "42, 0, 48, 32"))
    store, _ = imported(source, hud=file)
    assert values(store, "odd") == [[n % 2 for n in ALL]] and column(store, "w").tolist() == values(store, "odd")[0][1:]
    assert store.spec.controls == ("w",) and values(store, "fuel")[0] == pytest.approx([n / 24 for n in ALL])
    with pytest.raises(UserError, match="no log is read"):
        imported(source, hud=file, variables="n")


def platformer(lives, coins):
    return picture.render(physics.START._replace(hud=(lives, coins, 0)))


@pytest.fixture
def manual(tmp_path):
    """The manual's HUD file, with its examples."""
    for name, coins in (("a", 10), ("b", 2), ("c", 4)):
        (tmp_path / f"{name}.png").write_bytes(encoded(platformer(3, coins), "PNG"))
    page = (pathlib.Path(__file__).parents[3] / "docs/how-to/import.md").read_text("utf-8")
    return page.split("```toml")[2].split("```")[0]


def test_the_docs_file_reads_hearts_and_digits_and_cuts_out_one_it_was_not_shown(source, manual):
    lives, coins = [5, 3, 2, 1, 0, 2, 1, 4], [0, 1, 12, 10, 8, 11, 4, 2]
    write_video(source / "a.mp4", list(map(platformer, lives, coins)))
    write_log(source / "a.csv", codes(count=8))
    store, report = imported(source, hud=hud(source, manual), size=(16, 16))
    assert values(store, "lives") == [lives[:4], lives[5:]] and values(store, "coins") == [coins[:4], coins[5:]]
    assert "coins can't be read in 1 frame(s), first in frame 4. Its examples have no 3, 5, 6, 7, 8, 9." in str(report)
    assert "HUD, lives" not in str(report)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 5", "", r"in \[lives\], variable is 'count', and must be \"position\""),
        ("[lives]", "[rewards]", "An episode has its own 'rewards'"),
        ("digits = 2", "", "digits is missing"),
        ("digits = 2", "digits = 0", "from 1 to 12"),
        ('"a.png"', "a.png", "pictures in quotes"),
        ("a.png", "z.png", r"there is no example .*z\.png"),
        ("= 4 ", "= 1 ", "the examples disagree"),
        ("231, 9, 247, 21", "31, 24, 47, 30", r"a\.png has 0 lit digit"),
        ("[256, 256]", "[256, 128]", "one player's whole view"),
    ],
)
def test_a_bad_variable_in_a_hud_file_gets_its_cause(source, manual, old, new, message):
    with pytest.raises(UserError, match=f"hud.toml.*{message}"):
        imported(source, hud=hud(source, manual.replace(old, new)))
