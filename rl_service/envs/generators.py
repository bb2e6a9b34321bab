"""Gives each user of NumPy's and Python's global generators a stream of its own, as a tidy env has in `np_random`."""

import random
from typing import Any, Self

import numpy as np


class Generators:
    """Swapping costs more than a step, so the last to `take` them keeps them until another does."""

    def __init__(self, seed: int | None = None) -> None:
        """Without a seed, it goes on from where the global generators stand, and leaves them there."""
        self.state: Any = _snapshot()
        if seed is not None:
            self.state = random.Random(seed).getstate(), np.random.RandomState(seed).get_state(legacy=False)

    def take(self) -> None:
        global _holder
        if _holder is not self:
            _holder.state, _holder = _snapshot(), self
            random.setstate(self.state[0])
            np.random.set_state(self.state[1])

    def seed(self, seed: int) -> None:
        self.take()
        self._seed = seed
        random.seed(seed)
        np.random.seed(seed)

    def has_drawn(self) -> bool:
        """Since it was seeded. This draws too."""
        self.take()
        untouched = random.Random(self._seed).random(), np.random.RandomState(self._seed).random()
        return (random.random(), np.random.random()) != untouched

    def release(self) -> None:
        if _holder is self:
            _program.take()

    def __enter__(self) -> Self:
        self._earlier = _program if _holder is self else _holder
        self.take()
        return self

    def __exit__(self, *error: object) -> None:
        self._earlier.take()


def _snapshot() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)


_holder = _program = Generators()
