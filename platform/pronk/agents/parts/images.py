"""Which parts of an observation are images, and which axis has their channels."""

import dataclasses
from collections.abc import Iterator

from pronk.config.sections import ModelSettings
from pronk.envs.spaces import Part, Spaces

SMALLEST_PICTURE = 32  # pixels a side, below which an image is a grid of features
MAX_COLOURS = 4  # An axis this short is plainly the channels, if the sides are at least half of `SMALLEST_PICTURE`.


def with_images(spaces: Spaces, model: ModelSettings) -> Spaces:
    """Return an env's spaces, with each array that `model` should take as an image marked as one."""
    asked = str(model.encoder).endswith("_cnn")
    convolves = asked or model.encoder == "auto"
    parts = [_as_image(part, model.channels) if _is_image(part, convolves) else part for part in spaces.parts]
    if asked and not any(part.is_image for part in parts):  # A small array of two axes is then a board.
        parts = [_as_image(p, model.channels) if p.kind == "vector" and len(p.shape) == 2 else p for p in parts]
    return Spaces(tuple(parts), spaces.actions)


def _is_image(part: Part, convolves: bool) -> bool:
    """Say whether a part is an image. Without convolutions, an array of two or four axes must plainly be pixels."""
    if part.kind != "vector" or len(part.shape) not in (2, 3, 4):
        return False
    if len(part.shape) == 3 or (len(part.shape) == 4 and convolves):
        return True
    sides = part.shape if len(part.shape) == 2 else part.shape[1:3]
    return min(sides) >= SMALLEST_PICTURE and (convolves or part.dtype == "uint8")


def _as_image(part: Part, channels: str) -> Part:
    first = len(part.shape) > 2 and (_guess_channels(part.shape)[0] if channels == "auto" else channels == "first")
    image = dataclasses.replace(part, kind="grid", channels_first=first)
    large = min(image.encoded_shape[1:]) >= SMALLEST_PICTURE
    return dataclasses.replace(image, kind="pixels") if part.bright and large else image


def _guess_channels(shape: tuple[int, ...]) -> tuple[bool, bool]:
    """Return whether the channels come before the two sides, and whether that is beyond doubt."""
    first, middle, last = shape[-3:]
    if min(first, last) <= MAX_COLOURS and min(middle, max(first, last)) >= SMALLEST_PICTURE // 2:
        return first < last, True
    if_first, if_last = (max(middle, side) / min(middle, side) for side in (last, first))
    return if_first < if_last, (if_first == 1) != (if_last == 1)  # The squarer reading wins.


def channel_warnings(spaces: Spaces) -> Iterator[str]:
    """Yield a warning for each image whose channel axis was a guess."""
    for part in spaces.inputs:
        if part.is_image and len(part.shape) > 2 and not _guess_channels(part.shape)[1]:
            channels, height, width = part.encoded_shape
            chosen, other = ("first", "last") if part.channels_first else ("last", "first")
            yield (
                f"The observation ({part.name}) of shape {part.shape} is read as {channels} channels of "
                f"{height}x{width}. Set model.channels={chosen} to confirm that, or model.channels={other}."
            )
