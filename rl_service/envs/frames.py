"""The size of the grey frames that pixel envs show."""

from collections.abc import Sequence

import cv2
import numpy as np

Size = int | Sequence[int]


def frame_shape(size: Size) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(type(side) is int and side >= 16 for side in sides):
        raise ValueError(f"size must be a side or [height, width], each of at least 16 pixels, not {size!r}")
    return sides[0], sides[1]


def shrink(frame: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Halves the frame, then interpolates. OpenCV's area filter is fast only for whole ratios."""
    height, width = shape
    while frame.shape[0] > 2 * height and frame.shape[1] > 2 * width:
        frame = cv2.resize(frame, (frame.shape[1] // 2, frame.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)
