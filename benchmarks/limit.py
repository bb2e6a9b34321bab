"""The env steps per second at which a workload would run if only its env and its matrix products took time."""

import statistics
import sys
import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.trials import seconds_of, warmed_up
from benchmarks.workloads import WORKLOADS
from rl_service.launch.session import ray_session

_PRODUCTS = {"mm", "addmm", "mv", "_linear_pointwise", "conv2d", "convolution", "convolution_backward"}


class ProductTimer(TorchDispatchMode):
    """Times each product on its own, with the kernel that training uses."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[tuple[Any, ...], list[float]] = defaultdict(list)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        started = time.perf_counter()
        result = op(*args, **(kwargs or {}))
        took = time.perf_counter() - started
        if op.overloadpacket.__name__ in _PRODUCTS:
            self.seconds[op, *((x.shape, x.stride()) for x in args if isinstance(x, torch.Tensor))].append(took)
        return result

    def total(self) -> float:
        """Each kind at its best, since the timer's own work disturbs the caches."""
        return sum(min(times) * len(times) for times in self.seconds.values())


def main(name: str) -> None:
    with ray_session(None, num_cpus=1), warmed_up(WORKLOADS[name].spec()) as algorithm:
        with ProductTimer() as timer:
            algorithm.training_step()
        runner = algorithm.env_runner
        actions = algorithm.sample(algorithm.length).fragment.actions
        actions = [np.array(runner.module.actions.to_env(torch.from_numpy(step))) for step in actions]
        env_seconds = [seconds_of(lambda: [runner.collector.envs.step(step) for step in actions]) for _ in range(9)]
    print(algorithm.steps_per_round / (timer.total() + statistics.median(env_seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
