"""Times `rl-service report` on many trials with made-up curves. Run `python -m benchmarks.report`."""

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


def measure(points: int) -> str:
    """The whole command, from its imports to the summary run in a new MLflow database."""
    with tempfile.TemporaryDirectory() as folder:
        trials = write_trials(Path(folder), points)
        command = [sys.executable, "-m", "rl_service.cli", "report", "benchmark.yaml", "--output", "rl_results"]
        command += ["--tracking-uri", "sqlite:///mlflow.db"]
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{trials} trials x {points:,} points x {len(METRICS)} metrics: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU)"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", nargs="*", type=int, default=[1000, 10_000], help="rows of metrics in each trial")
    for count in parser.parse_args().points:
        print(measure(count), flush=True)
