"""A video file, which takes the place of an earlier one only once it is whole."""

import importlib.util
import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pronk.errors import NotWritten, Refused, missing_extra
from pronk.store.files import replacing, write_bytes


def check_video(path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("imageio", "imageio_ffmpeg"))):
        raise missing_extra("--video", "video")
    if path.suffix.lower() not in (".mp4", ".gif") or not path.parent.is_dir():
        raise Refused(f"--video {path} must end in .mp4 or .gif, in a folder that exists.")


def write_video(path: Path, frames: Iterable[Any]) -> int:
    """Write an .mp4 or a .gif, and return how many frames it has."""
    import imageio.v2 as imageio

    if path.suffix.lower() == ".gif":
        encoded = io.BytesIO()  # On a full disk, Pillow would retry the write whenever one of its objects is collected.
        count = _append(imageio.get_writer(encoded, ".gif", duration=33, loop=0), frames)
        write_bytes(path, encoded.getvalue())
        return count
    with replacing(path, path.suffix) as partial:
        count = _append(imageio.get_writer(partial, fps=30, macro_block_size=2, ffmpeg_log_level="quiet"), frames)
        if not count or _frames_in(partial) != count:  # The writer does not say if ffmpeg fails near the end.
            raise NotWritten(f"{path} cannot be written: the disk is full, or the frames could not be encoded.")
    return count


def _append(writer: Any, frames: Iterable[Any]) -> int:
    """Return how many frames the writer took, or 0 if it failed."""
    count = 0
    with writer:
        for frame in frames:
            try:
                writer.append_data(frame)
            except OSError:
                return 0
            count += 1
    return count


def _frames_in(path: Path) -> int:
    import imageio_ffmpeg

    with suppress(RuntimeError):
        return imageio_ffmpeg.count_frames_and_secs(str(path))[0]
    return 0
