"""EnvPool's tasks as a Gymnasium vector env that can be seeded, and that restarts only when it is asked to."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from rl_service.envs import cores
from rl_service.errors import SettingError, suggest
from rl_service.seeding import derive_seed

# Those that have been compared with their originals. Beside each, how many of its steps a second of video shows.
_FAMILIES = {"minigrid": 10, "classic_control": 30, "box2d": 50, "mujoco.gym": 50, "mujoco.dmc": 50, "procgen": 15}
_NOT_OFFERED = {
    "vizdoom": "EnvPool's ViZDoom pays no reward for reaching a goal. Remove env.backend.",
    "atari": "Atari already runs on ale-py's native vector env. Remove env.backend, and use an id like ALE/Pong-v5.",
}
_UNLIKE_THE_ORIGINAL = {
    "MiniGrid-MultiRoom": "lets rooms overlap, so that walls often cut off the goal",
    "MiniGrid-ObstructedMaze": "has other objects and colours than MiniGrid's own",
}
_OURS_TO_SET = {"num_envs", "batch_size", "num_threads", "seed", "env_seed", "render_mode", "gym_reset_return_info"}
_NO_LIMIT = 2**31 - 1


def find_task(env_id: str) -> tuple[str, str]:
    """EnvPool's name for it, and its family."""
    try:
        import envpool  # noqa: F401
        from envpool.registration import registry
    except ImportError as error:
        raise SettingError("env.backend", f"run `pip install 'rl-service[envpool]'` first ({error})") from error
    families = {name: entry[0].removeprefix("envpool.") for name, entry in registry.specs.items()}
    name = env_id.rpartition(":")[2]
    name = name if name in families else next((each for each in families if each.lower() == name.lower()), name)
    family = families.get(name, "vizdoom" if "vizdoom" in name.lower() else "atari" if "ALE/" in name else None)
    if family is None:
        offered = [name for name, family in families.items() if family in _FAMILIES]
        raise SettingError("env.id", f"EnvPool has no task '{env_id}'. {suggest(name, offered)}")
    if family not in _FAMILIES:
        others = "envpool runs only MiniGrid, classic control, Box2D, MuJoCo, DeepMind Control and Procgen tasks"
        raise SettingError("env.backend", _NOT_OFFERED.get(family, others))
    for prefix, fault in _UNLIKE_THE_ORIGINAL.items():
        if name.startswith(prefix):
            raise SettingError("env.backend", f"EnvPool's {name} {fault}. Remove env.backend.")
    return name, family


class Pool(gym.vector.VectorEnv[Any, Any, Any]):
    def __init__(
        self,
        env_id: str,
        num_envs: int,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.task, family = find_task(env_id)
        import envpool

        defaults = envpool.make_spec(self.task).config._asdict()
        for name in kwargs.keys() - (defaults.keys() - _OURS_TO_SET):
            choices = suggest(name, defaults.keys() - _OURS_TO_SET)
            raise SettingError(("env", "kwargs", name), f"EnvPool's {self.task} takes no such setting. {choices}")
        self.num_envs, self.render_mode, self.is_minigrid = num_envs, render_mode, family == "minigrid"
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED, "render_modes": ["rgb_array"]}
        self.metadata["render_fps"] = _FAMILIES[family]
        own_limit = defaults["max_episode_steps"]
        limit = max_episode_steps or own_limit
        # MiniGrid's own limit sets its reward, so it stays. Elsewhere EnvPool's is put one step past ours, because it
        # takes a fall on the last step for a time limit.
        self.max_episode_steps = min(limit, own_limit) if self.is_minigrid else limit if limit < _NO_LIMIT else None
        self._config = kwargs | {"max_episode_steps": own_limit if self.is_minigrid else min(limit + 1, _NO_LIMIT)}
        self._limit = self.max_episode_steps or _NO_LIMIT
        with warnings.catch_warnings(action="ignore"):
            spec = envpool.make_spec(self.task, **self._config)
            self.single_observation_space = _true_bounds(spec.gymnasium_observation_space)
            self.single_action_space = spec.gymnasium_action_space
        if self.is_minigrid:
            assert isinstance(self.single_observation_space, gym.spaces.Dict)
            self.single_observation_space["mission"] = gym.spaces.Text(96)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._pool: Any = None
        self._observations: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            rows = np.flatnonzero(options["reset_mask"]).astype(np.int32)
            self._observations = _with_rows(self._observations, rows, self._pool.reset(rows)[0])
            return self._observations, {}
        if seed is not None or self._pool is None:
            self._open(int(self.np_random.integers(2**31)) if seed is None else seed)
        self._observations = self._pool.reset()[0]
        return self._observations, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._observations, rewards, terminated, truncated, info = self._pool.step(np.asarray(actions))
        if self.is_minigrid:
            terminated = terminated | (truncated & (rewards > 0))
        del info["players"], info["env_id"]
        return self._observations, rewards, terminated, truncated | (info["elapsed_step"] >= self._limit), info

    def render(self) -> tuple[Any, ...]:
        return tuple(self._pool.render(np.arange(self.num_envs)))

    def close_extras(self, **kwargs: Any) -> None:
        self._pool = None

    def _open(self, seed: int) -> None:
        """EnvPool takes seeds only at creation, and by itself would give neighbouring trials the same ones."""
        import envpool

        options = {"num_envs": self.num_envs, "num_threads": min(cores.available(), self.num_envs)}
        seeds = [derive_seed(seed, env) for env in range(self.num_envs)]
        with warnings.catch_warnings(action="ignore"):
            self._pool = envpool.make_gymnasium(
                self.task, seed=seeds, render_mode=self.render_mode, **options, **self._config
            )
            # Worked out on first use, with a warning about precision.
            _ = self._pool.observation_space


def _true_bounds(space: gym.Space[Any]) -> gym.Space[Any]:
    """For no lower bound, EnvPool writes C++'s `min()`, which is the smallest positive number."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({key: _true_bounds(entry) for key, entry in space.items()})
    if isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating):
        limits = np.finfo(space.low.dtype)
        low = np.where(space.low == limits.tiny, -np.inf, space.low)
        return gym.spaces.Box(low, np.where(space.high == limits.max, np.inf, space.high), dtype=low.dtype.type)
    return space


def _with_rows(whole: Any, rows: np.ndarray, values: Any) -> Any:
    if isinstance(whole, dict):
        return {key: _with_rows(entry, rows, values[key]) for key, entry in whole.items()}
    whole = whole.copy()
    whole[rows] = values
    return whole
