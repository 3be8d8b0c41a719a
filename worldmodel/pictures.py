"""Frames laid out for people to look at."""

import io

import cv2
import numpy as np
from etils import epath
from jaxtyping import UInt8
from PIL import ExifTags, Image

Picture = UInt8[np.ndarray, "height width 3"]
# By EXIF's orientation. Pillow's own function also writes the metadata anew, and fails if any of that is damaged.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def contact_sheet(frames: UInt8[np.ndarray, "rows columns players height width 3"]) -> Picture:
    """A grid, with the players of one moment side by side."""
    rows, _, _, height, _, _ = frames.shape
    return frames.transpose(0, 3, 1, 2, 4, 5).reshape(rows * height, -1, 3)


def split_views(picture: Picture, players: int) -> UInt8[np.ndarray, "players height width 3"]:
    """Of a picture that has them side by side."""
    return np.stack(np.split(picture, players, axis=1))


def comparison_sheet(real: np.ndarray, generated: np.ndarray) -> Picture:
    """Each row of `real`, with its row of `generated` below it. A line parts the frames, and a wider one the pairs."""
    both = np.pad(np.stack([real, generated], axis=1), [(0, 0)] * 4 + [(0, 1), (0, 1), (0, 0)], constant_values=128)
    return np.concatenate([np.pad(contact_sheet(each), ((0, 4), (0, 0), (0, 0)), constant_values=255) for each in both])


def resized(pictures: UInt8[np.ndarray, "*batch height width 3"], width: int, height: int) -> np.ndarray:
    """Always a copy."""
    each = pictures.reshape(-1, *pictures.shape[-3:])
    smaller = [cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA) for picture in each]
    return np.reshape(smaller, (*pictures.shape[:-3], height, width, 3))


def upright(image: Image.Image, mode: str) -> Image.Image:
    """As a viewer shows it."""
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    turned = image if turn is None else image.transpose(turn)
    # Pillow would clip 16-bit grey to white.
    return (turned.point(lambda level: level / 257) if image.mode == "I;16" else turned).convert(mode)


def save_png(path: epath.Path, picture: Picture) -> None:
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "png")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())
