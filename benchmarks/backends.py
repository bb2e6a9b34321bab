"""PPO on MiniGrid through `rl-service tune`, with EnvPool and without. The two take turns, seed by seed."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import run
from benchmarks.trials import print_header, print_row, write_spec
from rl_service.store.folder import Row, TrialFolder
from rl_service.store.location import Location

_PPO = {"name": "ppo", "hiddens": [32], "lr": 3e-3, "train_batch_size": 2048, "minibatch_size": 256, "num_epochs": 1}
_BACKENDS = {"Python": "serial", "EnvPool": "envpool"}
_POINTS = 5


def tune(folder: str, env: str, backend: str, seed: int, env_steps: int) -> tuple[float, list[Row]]:
    spec = {"env": {"id": env, "backend": backend}, "algorithm": _PPO, "seeds": [seed]}
    spec |= {"resources": {"num_envs_per_env_runner": 128}, "stop": {"env_steps": env_steps}}
    spec |= {"evaluation": {"episodes": 10, "interval": env_steps, "video": False}}
    name = f"{backend}{seed}"
    seconds = run(folder, "tune", write_spec(folder, spec, name), "--num-cpus", 1)
    [record] = Path(folder, name).glob("*/trial.json")
    return seconds, TrialFolder(Location.of(record.parent)).rows()


def curve(rows: list[Row]) -> list[float]:
    """The training return over each fifth of the budget."""
    returns = [row["episode/task_return"] for row in rows if "episode/task_return" in row]
    return [float(piece.mean()) for piece in np.array_split(returns, _POINTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="MiniGrid-DoorKey-5x5-v0")
    parser.add_argument("--env-steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_header("Backend", "Seed", "Command, s", "Training, s", "Return in each fifth")
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in _BACKENDS}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(arguments.seeds):
            for name, backend in _BACKENDS.items():
                seconds, rows = tune(folder, arguments.env, backend, seed, arguments.env_steps)
                # By the clock between rows, so that Tune and MLflow are paid for. The last row has the evaluation.
                training = rows[-2]["time"] - rows[0]["time"]
                times[name].append((seconds, training))
                print_row(name, seed, f"{seconds:.0f}", f"{training:.1f}", " ".join(f"{r:.2f}" for r in curve(rows)))
    ratios = np.divide(times["Python"], times["EnvPool"]).T
    command, training = map(statistics.median, ratios)
    print(f"\nEnvPool is {training:.1f} times as fast in training, and {command:.1f} times over the whole command.")


if __name__ == "__main__":
    main()
