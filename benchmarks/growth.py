"""What it costs to add to a trial: ten times the envs, replay, horizons or skills, a density, or a stock reward."""

import tempfile
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil
from ray.rllib.algorithms.ppo import PPOConfig

from benchmarks.trials import Spec, print_header, print_row, seconds_of, time_ratio, warmed_up
from rl_service.launch.session import ray_session
from rl_service.stock import add_rewards
from rl_service.store.checkpoints import Checkpoints
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location


def acrobot(name: str, num_envs: int = 8, rewards: Spec | None = None, **settings: Any) -> Spec:
    return {
        "env": {"id": "Acrobot-v1"},
        "algorithm": {"name": name, "hiddens": [160, 96], **settings},
        "rewards": rewards or {"task": {}},
        "resources": {"num_envs_per_env_runner": num_envs},
    }


def with_and_without_density(env: Spec, density: str) -> list[Spec]:
    """The policy is not shown the density, so that its input is equally wide in both."""
    spec = {"env": env, "algorithm": {"name": "ppo", "num_epochs": 2, "train_batch_size": 1024}}
    spec["resources"] = {"num_envs_per_env_runner": 16}
    return [spec | {"rewards": {"task": {}} | more} for more in ({}, {"smirl": {"density": density, "observe": False}})]


_DOOM = {"id": "rl_service/TakeCover-v0", "frame_stack": 4}
PAIRS = {
    "80 envs for 8, with ten times the batch": [acrobot("ppo", n, train_batch_size=64 * n) for n in (8, 80)],
    "A full replay of 1M for 100k": [acrobot("dqn", replay_capacity=size) for size in (10**5, 10**6)],
    "640 horizons for 64": [acrobot("fhq", horizon=horizon) for horizon in (64, 640)],
    "200 skills for 20": [acrobot("ppo", rewards={"diayn": {"num_skills": count}}) for count in (20, 200)],
    "A Gaussian on the humanoid": with_and_without_density({"id": "rl_service/HumanoidCliff-v0"}, "gaussian"),
    "A Gaussian on ViZDoom": with_and_without_density(_DOOM, "gaussian"),
    "A Bernoulli on ViZDoom": with_and_without_density(_DOOM, "bernoulli"),
}


def fill_replay(algorithm: Any) -> None:
    """With one fragment over and over."""
    [replay] = algorithm.call_learners(lambda learner: getattr(learner, "replay", None))
    if replay:
        fragment = algorithm.sample(algorithm.length).fragment
        while np.min(replay.cursors) < replay.num_rows:
            replay.add(fragment)


def compare(specs: list[Spec]) -> float:
    with ExitStack() as stack:
        algorithms = [stack.enter_context(warmed_up(spec)) for spec in specs]
        for algorithm in algorithms:
            fill_replay(algorithm)
        return time_ratio(*(algorithm.training_step for algorithm in algorithms))


def compare_stock(reward: str) -> float:
    configs = [PPOConfig().environment("Acrobot-v1").training(num_epochs=4, train_batch_size=1024) for _ in range(2)]
    configs = [config.env_runners(num_env_runners=0, num_envs_per_env_runner=8) for config in configs]
    algorithms = [configs[0].build_algo(), add_rewards(configs[1], {"task": {}, reward: {}}).build_algo()]
    ratio = time_ratio(*(algorithm.train for algorithm in algorithms), rounds=5)
    for algorithm in algorithms:
        algorithm.stop()
    return ratio


def measure_pixel_replay() -> None:
    spec = {"env": {"id": "ALE/Pong-v5", "frame_stack": 4}, "algorithm": {"name": "dqn", "replay_capacity": 100_000}}
    spec["algorithm"] |= {"num_steps_sampled_before_learning_starts": 252, "train_batch_size": 8}
    with warmed_up(spec) as algorithm, tempfile.TemporaryDirectory() as scratch:
        before = psutil.Process().memory_info().rss
        fill_replay(algorithm)
        print_header("100k stacked 84 x 84 transitions in replay", "Measured")
        print_row("Added resident memory", f"{(psutil.Process().memory_info().rss - before) / 1e9:.2f} GB")
        checkpoints = Checkpoints(TrialFolder(Location.of(scratch)))
        saving = seconds_of(lambda: checkpoints.save(1, {"algorithm": algorithm.get_state()}, num_to_keep=1))
        print_row("Saving a checkpoint", f"{saving:.1f} s")
        print_row(
            "Restoring it", f"{seconds_of(lambda: algorithm.set_state(checkpoints.load_latest()['algorithm'])):.1f} s"
        )


def main() -> None:
    with ray_session(None, num_cpus=1):
        measure_pixel_replay()
        print_header("Change", "Time for a round, after over before")
        for change, specs in PAIRS.items():
            print_row(change, f"{compare(specs):.2f}")
        for reward in ("icm", "smirl"):
            print_row(f"`{reward}` added to stock RLlib's PPO", f"{compare_stock(reward):.2f}")


if __name__ == "__main__":
    main()
