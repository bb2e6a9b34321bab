"""Anyone's vector env as a batch. Whatever its autoreset mode, a copy that ends restarts within the same step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from rl_service.core.entries import MASK
from rl_service.envs.faults import Watch
from rl_service.envs.generators import Generators
from rl_service.envs.guard import Guard
from rl_service.envs.info import info_rows
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.envs.step import Ending, EnvBatch, Step
from rl_service.envs.vector_api import VectorEnv, ending_of, info_of, observation_of
from rl_service.seeding import derive_seed


class VectorBatch(EnvBatch):
    def __init__(self, envs: VectorEnv, spaces: Spaces, generators: Generators, limit: int | None = None) -> None:
        """`limit` is a time limit that the env does not keep by itself."""
        self.envs, self.spaces, self.num_envs = envs, spaces, envs.num_envs
        self.generators, self.limit = generators, limit
        self.watch = Watch(spaces.parts, self.num_envs)
        self._call = Guard()
        self._everyone, self._nobody_died = range(self.num_envs), np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Arrays:
        self.generators.seed(derive_seed(seed, "global"))
        self.watch.restart(self._everyone)
        return self._observe(*self._call(lambda: self.envs.reset(seed=seed)))

    def step(self, actions: np.ndarray) -> Step:
        self.generators.take()
        watch = self.watch
        observations, rewards, terminated, truncated, info = self._call(lambda: self.envs.step(self._batched(actions)))
        watch.steps += 1
        rewards = np.array(rewards, np.float64).reshape(self.num_envs)
        watch.check_rewards(rewards)
        terminated = np.array(terminated, bool).reshape(self.num_envs)
        stopped = terminated | np.asarray(truncated, bool).reshape(self.num_envs)
        is_over = stopped | (watch.steps - np.array(watch.started) >= self.limit) if self.limit else stopped
        ended: list[int] = np.flatnonzero(is_over).tolist()
        next_obs = self._observe(observations, info)

        endings = {env: found for env in ended if stopped[env] and (found := ending_of(self.envs, info, env))}
        read = self._everyone if self.info_keys or _mentions_death(info) else ended
        infos = {env: endings[env][1] if env in endings else info_of(info, env) for env in read}
        named = info_rows(self.info_keys, list(infos.values())) if self.info_keys else {}
        died = (
            np.array([i.get("died", False) for i in infos.values()], bool) if read is not ended else self._nobody_died
        )
        if not ended:
            return Step(next_obs, rewards, died, None, named)

        metrics = [watch.metrics(env, infos[env]) for env in ended]
        first_obs = {name: array[ended] for name, array in next_obs.items()}
        if endings:
            last = watch.stack(list(endings), [observation for observation, _ in endings.values()])
            for name, array in (last | self._masks(list(endings.values()))).items():
                next_obs[name][list(endings)] = array
        watch.restart(ended)
        if waiting := [env for env in ended if env not in endings]:
            is_over[list(endings)] = False
            observations, info = self._call(lambda: self.envs.reset(options={"reset_mask": is_over}))
            restarted = self._observe(observations, info, waiting)
            for name, array in restarted.items():
                first_obs[name][np.searchsorted(ended, waiting)] = array
        return Step(next_obs, rewards, died, Ending(np.array(ended), terminated[ended], first_obs, metrics), named)

    def close(self) -> None:
        self.envs.close()
        self.generators.release()

    def _batched(self, actions: np.ndarray) -> Any:
        layout, space = self.spaces.action_layout, self.spaces.actions
        if layout.is_row_shaped:
            return actions.copy()
        return concatenate(space, layout.for_each_env(actions), create_empty_array(space, self.num_envs))

    def _observe(self, observations: Any, info: Any, envs: list[int] | None = None) -> Arrays:
        rows = self._everyone if envs is None else envs
        arrays = {}
        for name, part in self.spaces.parts.items():
            values = part.pick(observations)
            arrays[name] = self.watch.admit(rows, name, values if envs is None else np.asarray(values)[envs])
        if not self.spaces.mask:
            return arrays
        space = self.envs.single_observation_space
        return arrays | self._masks([(observation_of(observations, space, env), info_of(info, env)) for env in rows])

    def _masks(self, seen: Sequence[tuple[Any, dict[str, Any]]]) -> Arrays:
        mask = self.spaces.mask
        return {MASK: np.array([mask.read(self.envs, *each) for each in seen])} if mask else {}  # type: ignore[arg-type]


def _mentions_death(info: Any) -> bool:
    if not isinstance(info, Mapping):
        return True
    return "died" in info or ("final_info" in info and _mentions_death(info["final_info"]))
