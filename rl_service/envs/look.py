"""A few random episodes before any training: what they are like, and what about them will hurt."""

import time
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from rl_service.envs.batch import make_batch
from rl_service.envs.habits import habits_of, random_actions
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Arrays, Part, Spaces
from rl_service.envs.step import EnvBatch

_EPISODES = 8
_MOST_SECONDS = 3.0
_MOST_STEPS = 5000
# Of a scaled input. A network hardly notices one below the first, and is swamped by one above the second.
_USEFUL_SIZES = 0.05, 100.0


@dataclass
class Look:
    lengths: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    steps: int = 0
    """In each env."""
    steps_per_s: float = 0.0
    was_cut_short: bool = False
    """Whether a time limit ended some episode."""
    rewards: set[float] = field(default_factory=set)
    least: Arrays = field(default_factory=dict)
    most: Arrays = field(default_factory=dict)

    def see(self, obs: Arrays) -> None:
        for name, values in obs.items():
            self.least[name] = np.minimum(values.min(0), self.least.get(name, values[0]))
            self.most[name] = np.maximum(values.max(0), self.most.get(name, values[0]))

    def __str__(self) -> str:
        speed = f"{self.steps_per_s:,.0f} env steps/s"
        if not self.lengths:
            return f"no random episode ended within {self.steps:,} steps; {speed}"
        count = f"{len(self.lengths)} random episode{'s' * (len(self.lengths) > 1)}"
        return f"{count}: length {_spread(self.lengths)}, return {_spread(self.returns)}; {speed}"


def look(settings: EnvSettings, spaces: Spaces, num_envs: int) -> Look:
    """Each env plays a fixed quota, so that short episodes are not favoured."""
    with closing(make_batch(settings, num_envs, spaces)) as envs:
        return _play(envs, np.full(num_envs, -(-_EPISODES // num_envs)))


def _play(envs: EnvBatch, left: np.ndarray) -> Look:
    seen, random, obs = Look(), np.random.default_rng(0), envs.reset(0)
    returns, started = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int)
    seconds, deadline = 0.0, time.monotonic() + _MOST_SECONDS
    while left.max() > 0 and seen.steps < _MOST_STEPS and (not seen.steps or time.monotonic() < deadline):
        seen.see(obs)
        actions, before = random_actions(envs.spaces, obs, random), time.perf_counter()
        step = envs.step(actions)
        seconds += time.perf_counter() - before
        seen.steps += 1
        seen.see(obs := step.next_obs)
        seen.rewards.update(map(float, step.rewards))
        returns += step.rewards
        if ending := step.ending:
            counted = ending.envs[left[ending.envs] > 0]
            seen.lengths += (seen.steps - started[counted]).tolist()
            seen.returns += returns[counted].tolist()
            seen.was_cut_short |= not ending.terminated.all()
            left[counted] -= 1
            returns[ending.envs], started[ending.envs] = 0, seen.steps
            for name, first in ending.first_obs.items():
                obs[name][ending.envs] = first
    seen.steps_per_s = seen.steps * envs.num_envs / seconds
    return seen


def concerns(settings: EnvSettings, spaces: Spaces, seen: Look, normalized: bool) -> list[str]:
    found = []
    has_one_length = len(seen.lengths) > 1 and len(set(seen.lengths)) == 1
    if not (spaces.max_episode_steps or seen.was_cut_short or has_one_length):
        found.append("it declares no time limit, so an episode may never end. Set env.max_episode_steps.")
    for name, part in spaces.parts.items():
        found += _concerns_about(name, part, seen.least[name], seen.most[name], normalized)
    if seen.rewards == {0}:
        found.append("its reward was always 0. If it is that sparse, add a bonus such as rewards.rnd.")
    if not habits_of(settings).repeats:
        found.append("one seed gave two different episodes, so trials will not repeat. Draw from self.np_random.")
    return found


def _concerns_about(name: str, part: Part, least: np.ndarray, most: np.ndarray, normalized: bool) -> list[str]:
    least, most = np.asarray(least, np.float64), np.asarray(most, np.float64)
    if (least == most).all():
        return [f"the observation '{name}' never changed, so the agent can learn nothing from it."]
    found = []
    slack = 1e-5 * (1 + np.maximum(np.abs(least), np.abs(most)))
    if (outside := np.concatenate([least[least < part.low - slack], most[most > part.high + slack]])).size:
        found.append(f"the observation '{name}' reached {outside[0]:g}, outside its space. Widen the space.")
    if part.kind == "category" or (part.kind == "vector" and normalized):
        return found
    largest = np.maximum(np.abs(least), np.abs(most))
    size = (largest * part.scale / (1 if part.units is None else part.units)).max()
    if size < _USEFUL_SIZES[0] and (part.scale < 1 or part.units is not None):
        found.append(
            f"the observation '{name}' stayed within {largest.max():g}, so its bounds scale it to almost nothing. "
            "Tighten them, or give its scale in env.read_as."
        )
    elif size > _USEFUL_SIZES[1]:
        cure = "Set algorithm.normalize_observations." if part.kind == "vector" else "Give its scale in env.read_as."
        found.append(f"the observation '{name}' reached {largest.max():g}, too large for a network. {cure}")
    return found


def _spread(values: list[int] | list[float]) -> str:
    low, high = min(values), max(values)
    return f"{np.mean(values):.4g}" + (f" ({low:.4g} to {high:.4g})" if low != high else "")
