"""Times every pair of reward and algorithm, on envs and network sizes that nothing was tuned on."""

import argparse
import time
from collections.abc import Callable
from typing import Any

from benchmarks.trials import Spec, print_header, print_row, seconds_of, warmed_up
from rl_service.launch.session import ray_session

_TIMED_S = 0.5
_BREAKOUT = {"id": "ALE/Breakout-v5", "kwargs": {"img_height": 36, "img_width": 36}, "frame_stack": 3}
# Each with discrete actions, then with continuous ones.
TASKS = {
    "small": ({"id": "Acrobot-v1"}, {"id": "MountainCarContinuous-v0"}),
    "large": ({"id": "Ant-v5", "wrappers": [{"id": "DiscretizeAction", "kwargs": {"bins": 2}}]}, {"id": "Ant-v5"}),
    "pixels": (_BREAKOUT, _BREAKOUT | {"kwargs": _BREAKOUT["kwargs"] | {"continuous": True}}),
}
_ON_POLICY = {"train_batch_size": 512, "minibatch_size": 128, "num_epochs": 3}
_REPLAY = {"train_batch_size": 48, "updates_per_env_step": 0.25, "num_steps_sampled_before_learning_starts": 64}
ALGORITHMS = {"ppo": _ON_POLICY, "trpo": _ON_POLICY, "dqn": _REPLAY, "fhq": _REPLAY | {"horizon": 12}, "sac": _REPLAY}
REWARDS = {name: {name: {}} for name in ("task", "smirl", "icm", "rnd", "count", "diayn")}
REWARDS["smirl, vae"] = {"smirl": {"density": "vae"}}


class Stopwatch:
    """Adds up the time spent within some methods, which may call one another."""

    def __init__(self) -> None:
        self.seconds, self.is_running = 0.0, False

    def watch(self, owner: Any, *names: str) -> None:
        for name in filter(lambda name: hasattr(owner, name), names):
            vars(owner)[name] = self._timed(getattr(owner, name))

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self.is_running:
                return method(*args, **kwargs)
            self.is_running, started = True, time.perf_counter()
            result = method(*args, **kwargs)
            self.seconds += time.perf_counter() - started
            self.is_running = False
            return result

        return timed


def measure(spec: Spec) -> tuple[float, float]:
    """Env steps per second, and the share of time outside the env, the networks and the reward's arithmetic."""
    with warmed_up(spec) as algorithm:
        [learner], useful = algorithm.call_learners(lambda learner: learner), Stopwatch()
        module = learner.agent
        useful.watch(algorithm.env_runner.collector.envs, "step")
        useful.watch(module, "decide")
        useful.watch(learner, "_descend", "improve_policy")
        for network in filter(None, (getattr(module, name, None) for name in ("encoder", "actor", "critic"))):
            useful.watch(network, "forward")
        for reward in module.rewards.by_name.values():
            useful.watch(reward, "forward", "begin", "advance", "observe", "update_statistics")
        first_steps, seconds = algorithm.env_steps, 0.0
        while seconds < _TIMED_S:
            seconds += seconds_of(algorithm.training_step)
        return (algorithm.env_steps - first_steps) / seconds, 1 - useful.seconds / seconds


def spec_of(task: str, algorithm: str, reward: str) -> Spec:
    return {
        "env": TASKS[task][algorithm == "sac"],
        "algorithm": {"name": algorithm, "hiddens": [160, 96], **ALGORITHMS[algorithm]},
        "rewards": REWARDS[reward],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    arguments = parser.parse_args()
    print("Env steps/s, and the share of time outside the env, the networks and the reward's arithmetic.")
    print_header("Task", "Algorithm", *REWARDS)
    with ray_session(None, num_cpus=1):
        for task in arguments.tasks:
            for algorithm in arguments.algorithms:
                cells = (measure(spec_of(task, algorithm, reward)) for reward in REWARDS)
                print_row(task, algorithm, *(f"{speed:,.0f} ({outside:.0%})" for speed, outside in cells))


if __name__ == "__main__":
    main()
