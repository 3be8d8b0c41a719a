"""Moments that players marked as looking wrong: an episode store, and a gallery of it."""

import datetime
import html
import io
import os
from collections.abc import Sequence

import numpy as np
import simplejpeg
from etils import epath
from PIL import Image

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.data.store import Episode, Episodes, append_episodes, create_store, is_store, writing_alone
from worldmodel.files import in_bucket, make_folder, write_whole
from worldmodel.pictures import split_views
from worldmodel.play.room import GALLERY, Sent

MAX_MARKS, MAX_BYTES = 1000, 2**31
SOURCE = {"marks": True}
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Marked moments</title>
<style>body {{ font: 15px system-ui; margin: 2em; color: #f1e9df; background: #14110f }}
figure {{ display: inline-block; vertical-align: top; width: 480px; margin: 0 1em 2em 0 }}
img {{ width: 100% }} small {{ display: block; opacity: 0.7 }}</style>
<h1>Marked moments</h1><p>The newest is first. Each ends as its key was pressed.</p>
{}</html>"""


def keep_mark(folder: epath.Path, spec: Spec, shown: Sequence[Sent], name: str) -> None:
    # A mark has only what the players saw and did.
    spec = spec.with_variables(())
    # They hold players' names.
    for each in () if in_bucket(folder) else (folder.parent, folder):
        os.makedirs(each, 0o700, exist_ok=True)
    with writing_alone(Episodes(folder) if is_store(folder) else create_store(folder, spec, SOURCE)) as store:
        if (store.source, store.spec) != (SOURCE, spec):
            raise UserError(f"{folder} holds something else than this game's marks. Choose another --feedback.")
        if not in_bucket(folder):
            os.chmod(folder, 0o700)
        if len(store) >= MAX_MARKS or sum(part.stat().length for part in folder.glob("part-*")) >= MAX_BYTES:
            raise UserError(f"{folder} is full, with {len(store):,} marks. Move it away to make room.")
        sheets = [simplejpeg.decode_jpeg(each.jpeg) for each in shown]
        frames = np.stack([split_views(sheet, spec.players) for sheet in sheets])
        actions = np.stack([each.action for each in shown[1:]])
        when = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"
        notes = {"name": name, "time": when, "controls": _used(spec, actions)}
        append_episodes(store, [Episode(frames, actions, notes)])
        make_folder(folder / GALLERY)
        write_whole(folder / GALLERY / f"{len(store)}.webp", _animation(sheets, spec.fps))
        figures = [_figure(*each) for each in enumerate([*store.reader.notes, notes])]
        write_whole(folder / GALLERY / "index.html", PAGE.format("\n".join(reversed(figures))).encode())


def _used(spec: Spec, actions: np.ndarray) -> str:
    def of(shares: np.ndarray) -> str:
        used = [f"{name} {share:.0%}" for name, share in zip(spec.controls, shares, strict=True) if share]
        return ", ".join(used) or "at rest"

    return " | ".join(map(of, (actions != spec.action()).mean(axis=0)))


def _animation(sheets: list[np.ndarray], fps: float) -> bytes:
    content, (first, *rest) = io.BytesIO(), map(Image.fromarray, sheets)
    first.save(content, "webp", save_all=True, append_images=rest, duration=round(1000 / fps), quality=90)
    return content.getvalue()


def _figure(number: int, notes: dict[str, str]) -> str:
    name, when, controls = (html.escape(notes[field]) for field in ("name", "time", "controls"))
    return (
        f'<figure><img src="{number}.webp" alt="Mark {number}" loading="lazy">'
        f"<figcaption>{number} · {when} <bdi>{name}</bdi><small>{controls}</small></figcaption></figure>"
    )
