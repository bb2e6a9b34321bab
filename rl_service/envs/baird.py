"""Baird's counterexample, on which off-policy TD with linear features diverges."""

from typing import Any

import numpy as np

from rl_service.envs.batched import draw_cells
from rl_service.envs.tabular import BatchedTable, TableOfOne

DASHED, SOLID = 0, 1


class BatchedBaird(BatchedTable):
    """The dashed action leads to one of the first six states, and the solid one to the seventh. Nothing pays."""

    def __init__(self, **kwargs: Any) -> None:
        next_states = np.empty((7, 2, 6), np.int64)
        next_states[:, DASHED], next_states[:, SOLID] = np.arange(6), 6
        super().__init__(next_states, np.zeros(7), np.zeros(7, bool), np.arange(7), **kwargs)

    def draw(self, env: int) -> np.ndarray:
        return draw_cells(np.where(np.arange(7)[None, :, None] == self.states[env], [213, 94, 0], [235, 235, 230]))


class Baird(TableOfOne):
    rules_class = BatchedBaird
    # The first six states are worth 2 w_i + w_8, and the seventh w_7 + 2 w_8.
    features = np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])
