"""Trains specs in this process, for the benchmarks that look inside a trial."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from rl_service.policy.config import config_of
from rl_service.spec.load import Options, load_experiments
from rl_service.spec.trial import Trial

type Spec = dict[str, Any]


def write_spec(folder: str, spec: Spec, name: str = "bench") -> Path:
    file = Path(folder, f"{name}.yaml")
    file.write_text(yaml.safe_dump({"stop": {"env_steps": 1}} | spec))
    return file


def trial_of(spec: Spec) -> Trial:
    with tempfile.TemporaryDirectory() as scratch:
        return load_experiments([write_spec(scratch, spec)], Options())[0].trials[0]


@contextmanager
def warmed_up(spec: Spec) -> Iterator[Any]:
    """An algorithm that has begun to learn. Needs a Ray session."""
    logging.getLogger("ray.rllib").setLevel(logging.ERROR)
    algorithm = config_of(trial_of(spec)).build_algo()
    try:
        while not algorithm.updates:
            algorithm.training_step()
        yield algorithm
    finally:
        algorithm.stop()


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_ratio(first: Callable[[], object], second: Callable[[], object], rounds: int = 7) -> float:
    """The second's time over the first's. They take turns, so that the machine's moods reach both alike."""
    pairs = [(seconds_of(first), seconds_of(second)) for _ in range(rounds)]
    return statistics.median(later / earlier for earlier, later in pairs)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
