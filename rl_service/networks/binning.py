"""Sorts observations into cells, so that visits can be counted."""

import math

import torch
from torch import Tensor, nn

from rl_service.envs.reading import height_axis
from rl_service.envs.spaces import AS_GOOD_AS_UNBOUNDED, Part
from rl_service.networks.features import CoarseFeatures
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import RunningMoments

_WANTED_CELLS = 1024
_DEVIATIONS_IN_A_RANGE = 4
# Of pixels, which lie in [0, 1].
_FIXED_WIDTH = 0.1


class Binning(nn.Module):
    """Continuous numbers are cut the more coarsely the more there are, so that there are about a thousand cells."""

    widths: Tensor
    is_number: Tensor
    amount_columns: Tensor
    code_columns: Tensor

    def __init__(
        self,
        parts: dict[str, Part],
        image_size: tuple[int, int],
        bin_width: float | None,
        adapts: bool = True,
        bins: float | None = None,
    ) -> None:
        """Without a `bin_width`, bins follow the numbers' spread, or unless it `adapts`, their bounds.

        `bins` fixes how many of them a number has, however many numbers there are.
        """
        super().__init__()
        self.codes = {name: part for name, part in parts.items() if part.kind == "category"}
        amounts = {name: part for name, part in parts.items() if name not in self.codes}
        self.features = CoarseFeatures(amounts, image_size) if amounts else None
        self.width = self._lay_out(parts)
        """Of the multipliers: one for each number and pixel, and one for each code that a category may have."""
        num_numbers = int(self.is_number.sum())
        self.bins = bins or max(2.0, _WANTED_CELLS ** (1 / max(1, num_numbers)))
        span = self.features.high - self.features.low if self.features else torch.empty(0)
        span = span.where((span > 0) & (span < AS_GOOD_AS_UNBOUNDED), _DEVIATIONS_IN_A_RANGE)
        widths = torch.where(self.is_number, span / self.bins, _FIXED_WIDTH).float()
        self.code_weight = max(1, round(1 / (bin_width or _FIXED_WIDTH)))
        self.moments = RunningMoments(num_numbers) if adapts and num_numbers and not bin_width else None
        self.register_buffer("widths", widths.fill_(bin_width) if bin_width else widths, persistent=bool(self.moments))

    def forward(self, obs: Tensors, multipliers: Tensor) -> Tensor:
        """One number for each cell. The products wrap around, and their high bits are the well-mixed ones."""
        total = multipliers.new_zeros(())
        if self.features:
            total = total + self._amount_terms(self.features(obs), multipliers).sum(1)
        if self.codes:
            total = total + self._code_terms(obs, multipliers).sum(1) * self.code_weight
        return total

    def facts(self, obs: Tensors, multipliers: Tensor) -> Tensor:
        """[batch, entry] numbers, each of which stands for one entry with its value. A grid's square is one entry."""
        facts = []
        if self.features:
            # Odd multiples, or else every entry that is 0 would be the same fact.
            facts.append(2 * self._amount_terms(self.features(obs), multipliers) + multipliers[self.amount_columns])
        if self.codes:
            pieces = self._code_terms(obs, multipliers).split([math.prod(p.shape) for p in self.codes.values()], 1)
            facts += map(_by_square, self.codes.values(), pieces, strict=True)
        return torch.cat(facts, 1)

    def _amount_terms(self, features: Tensor, multipliers: Tensor) -> Tensor:
        cells = (features / self.widths).round()
        # Named by the bits of its centre, a cell keeps some of its history when the bins change.
        names = (cells * self.widths + 0.0).view(torch.int32) if self.moments else cells
        return names.long() * multipliers[self.amount_columns]

    def _code_terms(self, obs: Tensors, multipliers: Tensor) -> Tensor:
        codes = torch.cat([obs[name].reshape(len(obs[name]), -1) for name in self.codes], 1)
        return multipliers.take(codes + self.code_columns)

    def update(self, obs: Tensors) -> None:
        if self.moments and self.features:
            self.moments.update(self.features(obs)[:, self.is_number])
            # Powers of two, so that the bins seldom change.
            wanted = self.moments.std * (_DEVIATIONS_IN_A_RANGE / self.bins)
            self.widths[self.is_number] = wanted.log2().floor().exp2()

    def _lay_out(self, parts: dict[str, Part]) -> int:
        num_pixels = width = self.features.width - self.features.others.width if self.features else 0
        amounts = list(range(num_pixels))
        codes: list[int] = []
        for part in parts.values():
            if part.kind == "category":
                start = width - int(part.low.min())
                codes += range(start, start + part.width, part.num_categories)
            elif part.kind == "vector":
                amounts += range(width, width + part.width)
            width += part.width * (part.kind != "image")
        for name, columns in {"amount_columns": amounts, "code_columns": codes}.items():
            self.register_buffer(name, torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("is_number", self.amount_columns >= num_pixels, persistent=False)
        return width


def _by_square(part: Part, terms: Tensor) -> Tensor:
    """Sums the [batch, entry] terms of a grid over its channels."""
    if len(shape := part.shape) < 3:
        return terms
    axis = height_axis(shape) if part.axis is None else part.axis
    return terms.unflatten(1, (math.prod(shape[:axis]), shape[axis] * shape[axis + 1], -1)).sum((1, 3))


def reached_then_starts(obs: Tensors, next_obs: Tensors, first: Tensor) -> Tensors:
    """Each observation of some steps once: those that they reached, then those from which episodes started."""
    return {name: torch.cat([x, obs[name][first.flatten()]]) for name, x in next_obs.items()}


def draw_multipliers(width: int, generator: torch.Generator | None = None) -> Tensor:
    return torch.randint(2**62, (width,), generator=generator) * 2 + 1


class EpisodeVisits:
    """Counts, for each env, its visits to each cell since its episode began."""

    def __init__(self, num_envs: int) -> None:
        self.tables: list[dict[int, int]] = [{} for _ in range(num_envs)]

    def add(self, cells: Tensor, first: Tensor) -> Tensor:
        """For the cells of `reached_then_starts`, returns the [time, env] visits to each that was reached."""
        cells, starts = cells[: first.numel()].view(first.shape), cells[first.numel() :]
        visits = []
        begun = dict(zip(map(tuple, first.nonzero().tolist()), starts.tolist(), strict=True))
        for env, (column, firsts) in enumerate(zip(cells.T.tolist(), first.T.tolist(), strict=True)):
            table = self.tables[env]
            for time, cell in enumerate(column):
                if firsts[time]:
                    table = self.tables[env] = {begun[time, env]: 1}
                count = table[cell] = table.get(cell, 0) + 1
                visits.append(count)
        return torch.tensor(visits).view(cells.shape[::-1]).T
