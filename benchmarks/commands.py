"""Times the commands from outside, and how trials and runners spread over two cores. Needs both to be idle."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.trials import Spec, print_header, print_row, seconds_of, time_ratio, warmed_up, write_spec
from rl_service.launch.session import ray_session
from rl_service.store.folder import Row, TrialFolder
from rl_service.store.location import Location

_ACROBOT = {"env": {"id": "Acrobot-v1"}, "algorithm": {"name": "ppo", "train_batch_size": 512, "num_epochs": 3}}
_ACROBOT |= {"evaluation": {"episodes": 1, "interval": 10**9, "video": False}}


def run(folder: str, *arguments: object) -> float:
    command = [sys.executable, "-m", "rl_service.cli", *map(str, arguments), "--output", folder]
    return seconds_of(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))


def median_run(folder: str, *arguments: object) -> float:
    return statistics.median(run(folder, *arguments) for _ in range(3))


def tune(folder: str, name: str, spec: Spec, num_cpus: int) -> list[list[Row]]:
    """Each trial's rows."""
    run(folder, "tune", write_spec(folder, spec, name), "--num-cpus", num_cpus)
    return [TrialFolder(Location.of(file.parent)).rows() for file in Path(folder, name).glob("*/trial.json")]


def time_commands(folder: str) -> None:
    torch_s = statistics.median(
        seconds_of(lambda: subprocess.run([sys.executable, "-c", "import torch"])) for _ in range(3)
    )
    print_header("Command", "Seconds")
    print_row("Importing torch, for scale", f"{torch_s:.1f}")
    spec = _ACROBOT | {"stop": {"env_steps": 1024}}
    for name, arguments in {"--help": ["--help"], "validate": ["validate", write_spec(folder, spec)]}.items():
        print_row(f"`{name}`", f"{median_run(folder, *arguments):.2f}")
    for count in (3, 30):
        started = time.time()
        trials = tune(folder, f"trials{count}", spec | {"seeds": count}, num_cpus=1)
        finished, starts = time.time(), sorted(rows[0]["time"] for rows in trials)
        training = statistics.mean(
            sum(rows[-1][f"perf/{stage}_s"] for stage in ("sample", "learn", "evaluate")) for rows in trials
        )
        print_row(f"`tune` with {count} trials: to the end of the first training step", f"{starts[0] - started:.1f}")
        print_row("... overhead for each further trial", f"{(starts[-1] - starts[0]) / (count - 1) - training:.2f}")
        print_row("... from the last trial to the end of the report", f"{finished - starts[-1]:.1f}")
    trial = next(Path(folder, "trials3").glob("*/trial.json")).parent
    print_row("`report` on 30 trials", f"{run(folder, 'report', 'trials30.yaml'):.1f}")
    for episodes in (10, 100):
        seconds = median_run(folder, "evaluate", trial, "--episodes", episodes)
        print_row(f"`evaluate`, {episodes} episodes", f"{seconds:.1f}")
    print_row("`evaluate --video`, 500 frames", f"{run(folder, 'evaluate', trial, '--video', 'film.mp4'):.1f}")
    print_row("`export`", f"{median_run(folder, 'export', trial, 'policy.onnx'):.1f}")


def steps_per_s(trials: list[list[Row]], first_row: int = 40, last_row: int = 85) -> float:
    """Summed over the trials, each in its middle, when all are running."""
    middles = [(rows[first_row], rows[last_row]) for rows in trials]
    return sum((last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"]) for first, last in middles)


def time_trials(folder: str) -> None:
    spec, ratios = _ACROBOT | {"stop": {"env_steps": 120_000}}, []
    for turn in range(3):
        one, two = (steps_per_s(tune(folder, f"turn{turn}_{n}", spec | {"seeds": n}, n)) for n in (1, 2))
        ratios.append(two / one)
    print_header("Two trials against one", "Throughput")
    print_row("On two cores", f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def time_runners(folder: str) -> None:
    doom = {"env": {"id": "rl_service/TakeCover-v0", "frame_stack": 4}, "algorithm": {"name": "ppo", "num_epochs": 1}}
    specs = [doom | {"resources": {"num_env_runners": count}} for count in (1, 2)]
    with ray_session(None, num_cpus=3), warmed_up(specs[0]) as single, warmed_up(specs[1]) as double:
        ratio = time_ratio(lambda: double.sample(double.length), lambda: single.sample(single.length))
    print_header("Two remote runners against one", "Throughput")
    print_row("Sampling ViZDoom", f"{ratio:.2f}")


def time_overlap(folder: str) -> None:
    """One trial on one core, and sampling on one core while it learns on another."""
    # With this many epochs, learning costs about as much as sampling.
    algorithm = {"name": "ppo", "num_epochs": 16}
    spec = {"env": {"id": "HalfCheetah-v5"}, "algorithm": algorithm, "stop": {"env_steps": 250_000}, "seeds": 3}
    spec |= {"evaluation": {"explore": True, "interval": 10**9, "video": False}}
    overlapped = spec | {"resources": {"num_env_runners": 1, "sample_while_learning": True}}
    print_header("One trial", "Env steps/s", "Seconds sampling, and learning", "Each seed's return")
    for label, trials in {
        "One core": tune(folder, "one", spec, 1),
        "Two cores": tune(folder, "two", overlapped, 2),
    }.items():
        speeds = [steps_per_s([rows], 10, -2) for rows in trials]
        stages = [
            f"{statistics.mean(rows[-1][f'perf/{stage}_s'] for rows in trials):.0f}" for stage in ("sample", "learn")
        ]
        returns = [f"{rows[-1]['eval/task_return']:.0f}" for rows in trials]
        print_row(label, f"{statistics.median(speeds):,.0f}", ", ".join(stages), ", ".join(returns))


def main() -> None:
    parts = {"commands": time_commands, "trials": time_trials, "runners": time_runners, "overlap": time_overlap}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](folder)


if __name__ == "__main__":
    main()
