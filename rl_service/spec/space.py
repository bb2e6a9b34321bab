"""The sampled settings of one variant, among which a search chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from rl_service.errors import KeyPath
from rl_service.spec.document import plain

if TYPE_CHECKING:
    from rl_service.spec.trial import Trial

type Coordinates = dict[str, float]
"""By dotted path: the value of each range, and the index of each choice."""


class Dimension(NamedTuple):
    path: KeyPath
    kind: str
    options: list[Any]
    """The choices, or the low and the high end."""

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def extremes(self) -> list[float]:
        return list(range(len(self.options))) if self.kind == "choice" else self.options

    def locate(self, value: Any) -> float | None:
        if self.kind == "choice":
            return next((index for index, option in enumerate(self.options) if plain(option) == value), None)
        return value if type(value) in (int, float) and self.options[0] <= value <= self.options[1] else None


@dataclass(frozen=True)
class Space:
    dimensions: list[Dimension]
    num_samples: int
    make_trials: Callable[[dict[KeyPath, Any]], list[Trial]]

    def locate(self, point: dict[str, Any]) -> Coordinates | None:
        """Of a trial's point, unless it lies outside."""
        if point.keys() != {dimension.name for dimension in self.dimensions}:
            return None
        found = {d.name: place for d in self.dimensions if (place := d.locate(point[d.name])) is not None}
        return found if len(found) == len(point) else None

    def trials_at(self, coordinates: Coordinates) -> list[Trial]:
        """One for each seed."""
        places = ((d, coordinates[d.name]) for d in self.dimensions)
        return self.make_trials({d.path: d.options[int(x)] if d.kind == "choice" else x for d, x in places})
