"""Times `report`, `compare` and `status` on many trials with made-up curves. Run `python -m benchmarks.report`."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from rl_service.spec.load import Options, load_experiments
from rl_service.store.location import Location
from rl_service.store.output import trial_folders

BUDGET = 1_000_000
STEP_SIZES = [float(f"{lr:.2g}") for lr in np.geomspace(1e-5, 1e-2, 10)]
METRICS = [f"{group}/{name}" for group in ("eval", "episode") for name in ("task_return", "length")]
METRICS += ["loss/policy", "loss/value", "loss/entropy", "reward/task", "perf/updates", "perf/env_steps_per_s"]
# 3 variants x 10 step sizes x 10 seeds, so that every arm is bootstrapped.
SPEC = {
    "env": {"id": "CartPole-v1"},
    "algorithm": {"name": "ppo", "lr": {"grid_search": STEP_SIZES}},
    "stop": {"env_steps": BUDGET},
    "seeds": 10,
    "variants": {f"epochs{count}": {"algorithm": {"num_epochs": count}} for count in (1, 4, 10)},
    "claims": [{"metric": METRICS[0], "variant": "epochs10", "above": "epochs1", "where": {"algorithm.lr": 0.001}}],
    "figures": [{"curves": [METRICS[0], METRICS[2], "loss/value"]}, {"sweep": "algorithm.lr", "metric": METRICS[0]}],
}


def write_trials(folder: Path, points: int) -> int:
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(SPEC))
    [experiment] = load_experiments([folder / "benchmark.yaml"], Options(check=False))
    random, steps = np.random.default_rng(0), np.linspace(0, BUDGET, points + 1)[1:].astype(int)
    for trial, home in trial_folders(Location.of(folder / "rl_results"), experiment):
        pace = trial.point["algorithm.lr"] * trial.settings.algorithm.num_epochs / 1000
        values = 500 * np.tanh(pace * steps)[:, None] + random.normal(0, 20, (points, len(METRICS)))
        rows = [dict(zip(METRICS, row, strict=True)) for row in values.tolist()]
        home.create(trial)
        home.write_rows([{"env_steps": int(step), "time": 0.0} | row for step, row in zip(steps, rows, strict=True)])
        home.set_state(trial, "finished", BUDGET)
    return len(experiment.trials)


def seconds_of(command: list[str], folder: str) -> str:
    """The median of three runs, each from the start of Python."""
    times = []
    for _ in range(3):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append((seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))
    return "{:.2f} s ({:.2f} s of CPU)".format(*sorted(times)[1])


def measure(points: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"{write_trials(Path(folder), points)} trials x {points:,} points x {len(METRICS)} metrics")
        places = ["--output", "rl_results", "--tracking-uri", "sqlite:///mlflow.db"]
        for arguments in (["report", "benchmark.yaml"], ["compare", "benchmark.yaml"], ["status"]):
            print(f"  {arguments[0]}: {seconds_of(['-m', 'rl_service.cli', *arguments, *places], folder)}", flush=True)
        print(f"  importing torch: {seconds_of(['-c', 'import torch'], folder)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", nargs="*", type=int, default=[100, 1000], help="rows of metrics in each trial")
    for count in parser.parse_args().points:
        measure(count)
