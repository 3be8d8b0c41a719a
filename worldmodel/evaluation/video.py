"""Real and generated play, side by side, as a video."""

import fractions

import av
import numpy as np
from etils import epath
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from worldmodel.pictures import contact_sheet

PANEL_WIDTH = 384
CAPTION_HEIGHT = 28


def side_by_side(panels: dict[str, UInt8[np.ndarray, "players height width 3"]]) -> Image.Image:
    """One moment, with each panel under its caption."""
    row = Image.fromarray(contact_sheet(np.stack(list(panels.values()))[None]))
    zoom = max(1, PANEL_WIDTH * len(panels) // row.width)
    width, height = zoom * row.width, zoom * row.height + CAPTION_HEIGHT
    # H.264 needs even sides.
    picture = Image.new("RGB", (width + width % 2, height + height % 2), "#14110f")
    picture.paste(row.resize((width, zoom * row.height), Image.Resampling.NEAREST), (0, CAPTION_HEIGHT))
    for number, caption in enumerate(panels):
        centre = ((number + 0.5) * width / len(panels), CAPTION_HEIGHT / 2)
        ImageDraw.Draw(picture).text(centre, caption, fill="#f1e9df", anchor="mm", font_size=16)
    return picture


def write_video(path: epath.Path, panels: dict[str, UInt8[np.ndarray, "clips time players h w 3"]], fps: float) -> None:
    """The clips one after another."""
    clips, frames = next(iter(panels.values())).shape[:2]
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fractions.Fraction(fps).limit_denominator(1000), {"crf": "18"})
        for moment in np.ndindex(clips, frames):
            picture = side_by_side({caption: video[moment] for caption, video in panels.items()})
            if not any(moment):
                stream.codec_context.width, stream.codec_context.height = picture.size
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
