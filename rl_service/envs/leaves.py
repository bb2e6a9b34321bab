"""The simple spaces within nested Dicts and Tuples."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

type Route = tuple[str | int, ...]
"""The keys that lead to an entry."""


def leaves_of(space: gym.Space[Any], route: Route = ()) -> Iterator[tuple[Route, gym.Space[Any]]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        entries = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        for key, entry in entries:
            yield from leaves_of(entry, (*route, key))
    else:
        yield route, space


def name_of(route: Route) -> str:
    return "/".join(map(str, route))
