"""One batch whose envs are shared out among processes. It gives what one process would."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rl_service.envs.hosts import Host
from rl_service.envs.info import InfoKeys
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.envs.step import Ending, EnvBatch, Step


class ParallelBatch(EnvBatch):
    def __init__(
        self,
        create: Callable[[range], EnvBatch],
        spaces: Spaces,
        num_envs: int,
        num_shares: int,
        limit_s: float,
        works_too: bool,
    ) -> None:
        """`create` makes the batch of some env numbers. With `works_too`, this process steps the first share."""
        self.spaces, self.num_envs, self.envs = spaces, num_envs, []
        edges = np.linspace(0, num_envs, num_shares + 1).astype(int).tolist()
        self.shares = [range(*pair) for pair in pairwise(edges)]
        self.hosts = [Host(limit_s * len(share), _Share, create, share) for share in self.shares[works_too:]]
        self.own = _Share(create, self.shares[0]) if works_too else None
        for host in self.hosts:
            host.receive()

    def reset(self, seed: int) -> Arrays:
        return _join(self._everywhere("reset", [(seed, self.info_keys)] * len(self.shares)))

    def step(self, actions: np.ndarray) -> Step:
        steps: list[Step] = self._everywhere("step", [(actions[s.start : s.stop],) for s in self.shares])
        endings = [(share, step.ending) for share, step in zip(self.shares, steps, strict=True) if step.ending]
        ending = None
        if endings:
            ending = Ending(
                np.concatenate([each.envs + share.start for share, each in endings]),
                np.concatenate([each.terminated for _, each in endings]),
                _join([each.first_obs for _, each in endings]),
                [metrics for _, each in endings for metrics in each.metrics],
            )
        next_obs, rewards, died, _, info = zip(*steps, strict=True)
        return Step(_join(next_obs), np.concatenate(rewards), np.concatenate(died), ending, _join(info))

    def visit_maps(self) -> list[np.ndarray]:
        return [each for maps in self._everywhere("visit_maps", [()] * len(self.shares)) for each in maps]

    def close(self) -> None:
        for share in filter(None, (self.own, *self.hosts)):
            share.close()

    def _everywhere(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        for host, theirs in zip(self.hosts, arguments[bool(self.own) :], strict=True):
            host.send(method, *theirs)
        results = [getattr(self.own, method)(*arguments[0])] if self.own else []
        return results + [host.receive() for host in self.hosts]


class _Share:
    def __init__(self, create: Callable[[range], EnvBatch], numbers: range) -> None:
        self.batch = create(numbers)
        self.step, self.visit_maps, self.close = self.batch.step, self.batch.visit_maps, self.batch.close

    def reset(self, seed: int, info_keys: InfoKeys) -> Arrays:
        self.batch.info_keys = info_keys
        return self.batch.reset(seed)


def _join(pieces: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
