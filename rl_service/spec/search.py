"""Expands `grid_search`, `choice`, `uniform` and `loguniform` values into points."""

import itertools
import math
import random
from typing import Any

from rl_service.errors import KeyPath, SettingError
from rl_service.seeding import derive_seed
from rl_service.spec.document import Section
from rl_service.spec.editing import is_search, walk
from rl_service.spec.model import MAX_TRIALS
from rl_service.spec.space import Dimension

type Point = dict[KeyPath, Any]


def points(document: Section, num_samples: int) -> list[Point]:
    """The whole grid, for each sample of the random values."""
    grids: dict[KeyPath, list[Any]] = {}
    draws: dict[KeyPath, tuple[str, list[Any]]] = {}
    for path, value, _ in walk(document):
        if is_search(value):
            [(kind, options)] = value.items()
            _check(path, kind, options)
            if kind == "grid_search":
                grids[path] = options
            else:
                draws[path] = kind, options
    samples = num_samples if draws else 1
    count = samples * math.prod(map(len, grids.values()))
    if count > MAX_TRIALS:
        raise SettingError(next(iter(grids)), f"the grid has {count:,} points, past the limit of {MAX_TRIALS:,}")
    drawn = [{path: _draw(path, i, *how) for path, how in draws.items()} for i in range(samples)]
    # Two samples of `choice` values may coincide.
    distinct = {repr(sample): sample for sample in drawn}.values()
    grid = [dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())]
    return [point | sample for sample in distinct for point in grid]


def dimensions(document: Section) -> list[Dimension]:
    found = [Dimension(path, *next(iter(value.items()))) for path, value, _ in walk(document) if is_search(value)]
    for dimension in found:
        if dimension.kind == "grid_search":
            raise SettingError(dimension.path, "a search cannot have a grid beside its sampled settings. Use `choice`.")
    return found


def is_random(document: Section) -> bool:
    return any(is_search(value) and "grid_search" not in value for _, value, _ in walk(document))


def _check(path: KeyPath, kind: str, options: Any) -> None:
    if not isinstance(options, list) or not options:
        raise SettingError(path, f"{kind} needs a list of values")
    if kind in ("uniform", "loguniform"):
        are_numbers = len(options) == 2 and all(type(option) in (int, float) for option in options)
        if not are_numbers or options[0] >= options[1] or (kind == "loguniform" and options[0] <= 0):
            raise SettingError(path, f"{kind} needs [low, high]{', both above 0' if kind != 'uniform' else ''}")


def _draw(path: KeyPath, sample: int, kind: str, options: list[Any]) -> Any:
    # Seeded by place and number alone, so that more samples or settings leave earlier draws as they were.
    share = random.Random(derive_seed(path, sample)).random()
    if kind == "choice":
        return options[int(share * len(options))]
    low, high = options
    return float(f"{low * (high / low) ** share if kind == 'loguniform' else low + share * (high - low):.6g}")
