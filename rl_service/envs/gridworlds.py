"""The grid worlds of the fixed-horizon TD paper. The observation is the cell's number, row by row."""

from typing import Any

import numpy as np

from rl_service.envs.batched import draw_cells
from rl_service.envs.tabular import BatchedTable, TableOfOne

_MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
_COLOURS = {".": (235, 235, 230), "S": (235, 235, 230), "-": (170, 170, 165), "#": (70, 70, 80), "G": (0, 158, 115)}

# The paper's walls are not published. This stand-in has the same shortest path, of 14 steps.
MAZE = """
.........
.........
..##.###.
..#....#.
....S..#.
..#....#.
..######.
.........
........G
"""
CHECKERED = """
G-.-.
-.-.-
.-S-.
-.-.-
.-.-G
"""


class BatchedGrid(BatchedTable):
    """Up, right, down and left. Walls and edges leave the agent in place, and G ends the episode."""

    def __init__(self, layout: str, pay: dict[str, float], slip_quarters: int = 0, **kwargs: Any) -> None:
        self.grid = np.array([list(line) for line in layout.split()])
        cells = self.grid.ravel()
        moves = np.array([[self._move(state, move) for move in _MOVES] for state in range(cells.size)])
        # Of 16 outcomes, each quarter that slips holds every move once, and the others hold the chosen move.
        slips = np.broadcast_to(np.tile(moves, slip_quarters)[:, None], (cells.size, 4, 4 * slip_quarters))
        next_states = np.concatenate([slips, moves[..., None].repeat(16 - 4 * slip_quarters, 2)], 2)
        rewards = np.array([pay.get(cell, 0.0) for cell in cells])
        super().__init__(next_states, rewards, cells == "G", np.flatnonzero(cells == "S"), **kwargs)

    def _move(self, state: int, move: tuple[int, int]) -> int:
        height, width = self.grid.shape
        row, column = state // width + move[0], state % width + move[1]
        is_open = 0 <= row < height and 0 <= column < width and self.grid[row, column] != "#"
        return row * width + column if is_open else state

    def draw(self, env: int) -> np.ndarray:
        colours = np.array([_COLOURS[cell] for cell in self.grid.ravel()])
        colours[self.states[env]] = (213, 94, 0)
        return draw_cells(colours.reshape(*self.grid.shape, 3))


class BatchedSlipperyMaze(BatchedGrid):
    """Every step costs 1, and three times in four a random move replaces the chosen one."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(MAZE, dict.fromkeys(".SG", -1.0), slip_quarters=3, **kwargs)


class BatchedCheckeredGrid(BatchedGrid):
    """Entering a cell pays 1 or -1 by its colour, and entering either terminal corner pays 11."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(CHECKERED, {".": 1.0, "S": 1.0, "-": -1.0, "G": 11.0}, **kwargs)


class SlipperyMaze(TableOfOne):
    rules_class = BatchedSlipperyMaze


class CheckeredGrid(TableOfOne):
    rules_class = BatchedCheckeredGrid
