"""Users' pictures, made into the frames that a world goes on from."""

import io
import numbers
import os
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float32, UInt8
from PIL import Image, ImageOps

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Spec
from worldmodel.pictures import split_views, upright

MAX_PICTURE_BYTES, MAX_PICTURE_PIXELS = 32 * 2**20, 64_000_000
TOO_LARGE = f"A picture may have up to {MAX_PICTURE_BYTES >> 20} MiB and {MAX_PICTURE_PIXELS // 10**6} megapixels."
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
# Unless told otherwise, a pasted thing is at most this share of the view's width and height.
USUAL_SHARE = 1 / 3
# A picture is lost if it is drawn this many grey levels off. A pasted one is, if less than this share of it stays.
MOST_ERROR, KEPT_SHARE = 20, 0.4

Picture = str | os.PathLike[str] | bytes | ArrayLike
Views = UInt8[np.ndarray, "players height width 3"]


class Context(NamedTuple):
    """For `reset`."""

    frames: UInt8[np.ndarray, "1 time players height width 3"]
    actions: Float32[np.ndarray, "1 time-1 players controls"]
    unedited: Views | None = None
    """The last frame as it was, if something has been pasted into it."""

    @property
    def is_same_world(self) -> bool:
        """Whether it keeps its variables. Otherwise they are guessed from the frames."""
        return self.unedited is not None

    def is_kept_in(self, drawn: Views) -> bool:
        """Whether a frame that the model went on to draw still shows the picture."""
        wanted = self.frames[0, -1].astype(np.int16)
        error = np.abs(drawn - wanted).mean(axis=-1)
        if self.unedited is None:
            return bool(error.mean() < MOST_ERROR)
        pasted = np.abs(self.unedited - wanted).mean(axis=-1)
        return bool(error[pasted > MOST_ERROR].sum() <= (1 - KEPT_SHARE) * pasted[pasted > MOST_ERROR].sum())

    @classmethod
    def of(cls, frames: Sequence[Views], actions: Sequence[np.ndarray], spec: Spec, length: int) -> "Context":
        """Each action led to its frame. A short past begins at rest, so that one program starts every edited world."""
        missing, rest = length - len(frames), np.tile(spec.action(), (spec.players, 1))
        filled = [*frames[:1]] * missing + [*frames], [rest] * (missing + 1) + [*actions[1:]]
        return cls(np.array(filled[0])[None], np.array(filled[1], np.float32)[None, 1:])

    def pasted(self, thing: Image.Image, x: float, y: float, width: int | None, player: int) -> "Context":
        """With `thing` in every frame of one view. Its middle is at `x` and `y`, in pixels from the top left."""
        _, _, players, rows, columns, _ = self.frames.shape
        require_whole_number("player", player, 0, players - 1)
        if not all(isinstance(at, numbers.Real) and 0 <= float(at) <= side for at, side in ((x, columns), (y, rows))):
            raise UserError(f"x and y must lie within the view, which is {columns}×{rows}. Got {x!r} and {y!r}.")
        if width is None:
            scale = min(1, USUAL_SHARE * columns / thing.width, USUAL_SHARE * rows / thing.height)
        else:
            require_whole_number("width", width, 1, columns)
            scale = min(width / thing.width, rows / thing.height)
        thing, layer = ImageOps.scale(thing, max(scale, 1 / min(thing.size))), Image.new("RGBA", (columns, rows))
        layer.paste(thing, (round(x - thing.width / 2), round(y - thing.height / 2)))
        colours, cover = np.split(np.asarray(layer), [3], axis=-1)
        frames = self.frames.copy()
        frames[:, :, player] = np.round(frames[:, :, player] * (1 - cover / 255) + colours * (cover / 255))
        return self._replace(frames=frames, unedited=self.frames[0, -1])


def read_picture(picture: Picture) -> Image.Image:
    """Upright, and with its transparency. An array of views is put side by side."""
    if not isinstance(picture, str | os.PathLike | bytes):
        picture = np.asarray(picture)
        if picture.ndim == 4 and picture.size:
            picture = np.concatenate(picture, axis=1)
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)) or not picture.size:
            raise UserError(f"A picture must be uint8 [height, width, 3 or 4], not {picture.dtype} {[*picture.shape]}.")
        return Image.fromarray(picture).convert("RGBA")
    file: Any = io.BytesIO(picture) if isinstance(picture, bytes) else pathlib.Path(picture)
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height <= MAX_PICTURE_PIXELS:
                return upright(image, "RGBA")
    except Image.DecompressionBombError as error:
        raise UserError(TOO_LARGE) from error
    except FileNotFoundError as error:
        raise UserError(f"There is no picture at {picture}.") from error
    except (OSError, SyntaxError) as error:
        raise UserError("That is not a picture, or is cut short. Use a PNG, JPEG, WebP, GIF or BMP file.") from error
    except ValueError as error:
        raise UserError(f"That picture can't be read ({error}). Save it again, without its metadata.") from error
    raise UserError(f"{TOO_LARGE} This one is {image.width:,}×{image.height:,}.")


def as_views(picture: Image.Image, spec: Spec) -> Views:
    """Cropped to the shape of all the views side by side, which is how the server sends them."""
    fitted = np.asarray(ImageOps.fit(picture, (spec.players * spec.width, spec.height)))
    return split_views(np.round(fitted[..., :3] * (fitted[..., 3:] / 255)).astype(np.uint8), spec.players)
