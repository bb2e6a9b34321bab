"""Decides, from a space's type, bounds and shape, how each entry of an observation is read."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.leaves import Route, leaves_of, name_of
from rl_service.envs.masks import MASK_KEY
from rl_service.envs.settings import EnvSettings, Reading
from rl_service.envs.spaces import AS_GOOD_AS_UNBOUNDED, Part, Spaces
from rl_service.errors import SettingError, suggest

SMALLEST_IMAGE_SIDE = 16
_MINIGRID_CODES = 11
_MOST_GUESSED_CODES = 32
_MOST_CODES = 4096
_MOST_COLOURS = 4


def entries_of(space: gym.Space[Any], settings: EnvSettings) -> dict[str, tuple[Route, gym.Space[Any]]]:
    """Those that `observation_keys` keeps, by name."""
    leaves = {name_of(route) or "obs": (route, leaf) for route, leaf in leaves_of(space)}

    def within(name: str, key: str) -> bool:
        return name == key or name.startswith(f"{key}/")

    keys = settings.observation_keys
    for key in keys or ():
        if not any(within(name, key) for name in leaves):
            raise SettingError("env.observation_keys", f"there is no entry '{key}'. {suggest(key, leaves)}")
    return {name: leaf for name, leaf in leaves.items() if keys is None or any(within(name, key) for key in keys)}


def is_text(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Text) or (space.dtype is not None and space.dtype.kind in "US")


def describe_parts(space: gym.Space[Any], settings: EnvSettings, minigrid: bool = False) -> dict[str, Part]:
    entries = {name: entry for name, entry in entries_of(space, settings).items() if not is_text(entry[1])}
    if not entries:
        raise SettingError("env.id", "the observation is only text, which no network reads. Encode it in a wrapper.")
    for setting, names in {"categories": set(settings.categories), "read_as": set(settings.read_as)}.items():
        for name in names - entries.keys():
            raise SettingError(f"env.{setting}", f"there is no entry '{name}'. {suggest(name, entries)}")
    parts = {}
    for name, (route, leaf) in entries.items():
        codes, reading = settings.categories.get(name), settings.read_as.get(name)
        # MiniGrid declares its codes as bytes; only its rendered images have the range to fill them.
        if minigrid and len(leaf.shape or ()) >= 3:
            codes = codes or _MINIGRID_CODES
        part = _read(name, leaf, reading, codes)
        parts[name] = replace(part, frames=settings.frame_stack, route=route, standardize=route[:1] != (MASK_KEY,))
    return parts


def height_axis(shape: tuple[int, ...]) -> int:
    """The picture is the two neighbouring axes that are largest, or else square. All others are channels."""
    pairs = [(min(a, b), a == b) for a, b in pairwise(shape)]
    return max(range(len(pairs)), key=lambda axis: (*pairs[axis], axis))


def _read(name: str, space: gym.Space[Any], reading: Reading | None, codes: int | None) -> Part:
    shape = tuple(space.shape or ())
    low, high = (np.broadcast_to(np.asarray(bound, np.float64), shape) for bound in _bounds(name, space))
    is_box, is_byte = isinstance(space, gym.spaces.Box), space.dtype in (np.uint8, np.bool_)
    is_byte |= isinstance(space, gym.spaces.MultiBinary)
    kind = reading.kind if reading else "categories" if codes and is_box else _guess(space, low, high)
    axis = None
    if kind in ("image", "grid"):
        axis = height_axis(shape) if len(shape) > 1 else 0
        axis = axis if not reading or reading.height_axis is None else reading.height_axis
        if axis + 2 > len(shape):
            raise SettingError("env.read_as", f"'{name}' has the shape {shape}, so it has no height and width")
    if kind in ("categories", "grid"):
        if codes and is_box:
            low, high = np.zeros(shape), np.full(shape, codes - 1.0)
        elif is_box and not high.max() - low.min() < _MOST_CODES:
            raise SettingError(
                "env.read_as", f"the bounds of '{name}' are too wide. Count its codes in env.categories."
            )
        return Part(
            "category", shape, np.dtype(np.uint8 if space.dtype == np.uint8 else np.int64), low, high, axis=axis
        )
    largest, scale = float(np.abs([low, high]).max()), reading.scale if reading else None
    if not scale and (is_byte or kind == "image") and 0 < largest < AS_GOOD_AS_UNBOUNDED:
        scale = 1 / largest
    part = Part(
        "image" if kind == "image" else "vector", shape, np.dtype(np.uint8 if is_byte else np.float32), low, high
    )
    return replace(part, scale=scale or 1.0, axis=axis, by_bounds=not scale and kind == "numbers")


def _bounds(name: str, space: gym.Space[Any]) -> tuple[Any, Any]:
    match space:
        case gym.spaces.Discrete():
            return space.start, int(space.start) + int(space.n) - 1
        case gym.spaces.MultiDiscrete():
            return space.start, np.add(space.start, space.nvec) - 1
        case gym.spaces.MultiBinary():
            return 0, 1
        case gym.spaces.Box():
            return space.low, space.high
    raise SettingError(
        "env.id",
        f"the observation '{name}' is a {type(space).__name__}, which no network reads. "
        "Pad it to a Box in a wrapper, or list the entries to keep in env.observation_keys.",
    )


def _guess(space: gym.Space[Any], low: np.ndarray, high: np.ndarray) -> str:
    if not isinstance(space, gym.spaces.Box):
        return "numbers" if isinstance(space, gym.spaces.MultiBinary) else "categories"
    if low.ndim < 2:
        return "numbers"
    axis = height_axis(low.shape)
    height, width = low.shape[axis : axis + 2]
    is_large, bounds = min(height, width) >= SMALLEST_IMAGE_SIDE, (low.min(), high.max())
    if not np.issubdtype(space.dtype, np.floating) and 2 <= bounds[1] - bounds[0] < _MOST_GUESSED_CODES:
        return "grid" if is_large else "categories"
    # A table's rows or columns have bounds of their own. A picture's differ at most by channel.
    is_even = all((bound == bound.max((axis, axis + 1), keepdims=True)).all() for bound in (low, high))
    if not (is_large and is_even):
        return "numbers"
    if space.dtype in (np.uint8, np.bool_) or bounds in ((0, 1), (0, 255)):
        return "image"
    has_colours = low.ndim == axis + 3 and low.shape[-1] <= _MOST_COLOURS
    is_depth_map = space.dtype == np.uint16
    return "image" if has_colours or is_depth_map or (low.ndim > 2 and height == width) else "numbers"


def explain(spaces: Spaces, normalized: bool) -> list[str]:
    """A line for each entry. `normalized` says whether the algorithm standardises numbers."""
    lines = []
    for name, part in spaces.parts.items():
        size = " x ".join(map(str, part.shape)) or "1"
        scaling = f"divided by {1 / part.scale:g}" if part.scale != 1 else "unscaled"
        if part.kind == "image":
            channels, height, width = part.image_shape
            how = f"an image of {height} x {width} with {channels} channel{'s' * (channels > 1)}, {scaling}"
        elif part.kind == "category":
            how = "a category" if not part.shape else f"{'a grid of ' * (len(part.shape) > 1)}{size} categories"
            how += f" with {part.num_categories} codes, one-hot{', through convolutions' * (part.axis is not None)}"
        else:
            scaling = scaling if part.units is None else "divided by their bounds"
            how = f"{'a table of ' * (len(part.shape) > 1)}{size} number{'s' * (size != '1')}"
            how += f", {'standardised' if normalized and part.standardize else scaling}"
        lines.append(f"'{name}' is read as {how}")
    return lines


def left_out(spaces: Spaces) -> list[str]:
    return [f"'{name}' is text, and is left out: the agent cannot see it" for name in spaces.texts]
