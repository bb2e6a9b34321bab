"""Makes frozen skills the actions of an env, so that any discrete algorithm can be their meta-controller."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime

from rl_service import plugins
from rl_service.errors import InputError

_SKILL = "state/diayn"
_FRAMES = "state/frames/obs"


class PickSkills(gym.Wrapper):
    """Action z runs skill z for `steps` steps, or to the episode's end. The reward is the sum over them."""

    def __init__(
        self,
        env: gym.Env,
        policy: str,
        steps: int = 10,
        features: list[int] | None = None,
        skills: list[int] | None = None,
    ) -> None:
        """`policy` is a DIAYN run, exported. `features` picks what it sees, and `skills` which are offered."""
        super().__init__(env)
        if type(steps) is not int or steps < 1:
            raise InputError(f"PickSkills: steps should be a whole number above 0, not {steps!r}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._policy = onnxruntime.InferenceSession(plugins.path(policy).read_bytes(), options)
        self._inputs = {entry.name: entry for entry in self._policy.get_inputs()}
        self._steps, self._features = steps, slice(None) if features is None else features
        self._check_fit(policy)
        count = self._inputs[_SKILL].shape[1]
        if skills is not None and not (skills and set(skills) <= set(range(count))):
            raise InputError(f"PickSkills: skills should list some of 0 to {count - 1}, not {skills!r}")
        self._one_hots = np.eye(count, dtype=np.float32)[skills or slice(None), None]

        self.action_space, self.noop_action = gym.spaces.Discrete(len(self._one_hots)), 0
        self.metadata = env.metadata | {"render_fps": max(1, env.metadata.get("render_fps", 0) // steps)}
        if env.has_wrapper_attr("_max_episode_steps"):
            self._max_episode_steps = math.ceil(env.get_wrapper_attr("_max_episode_steps") / steps)

    def _check_fit(self, policy: str) -> None:
        if self._inputs.keys() - {_FRAMES} != {"obs", "first", "died", _SKILL}:
            raise InputError(
                f"{policy} has the inputs {', '.join(self._inputs)}. PickSkills needs a policy on one Box, "
                "with no per-episode state but DIAYN's skill."
            )
        shapes = {
            "observations": (self._inputs["obs"], np.empty(self.observation_space.shape or (0,))[self._features].shape),
            "actions": (self._policy.get_outputs()[0], self.env.action_space.shape),
        }
        for name, (entry, shape) in shapes.items():
            if tuple(entry.shape[1:]) != shape:
                raise InputError(f"{policy} has {name} of shape {tuple(entry.shape[1:])}, and the env's have {shape}")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._see(observation)
        # Never `first`, at which the file would choose a skill by itself.
        self._state = {"first": np.zeros(1, bool), "died": np.zeros(1, bool)}
        if _FRAMES in self._inputs:
            self._state[_FRAMES] = np.stack([self._seen] * self._inputs[_FRAMES].shape[1], 1)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, died = 0.0, False
        for _ in range(self._steps):
            observation, reward, terminated, truncated, info = self.env.step(self._act(action))
            self._see(observation)
            total, died = total + float(reward), died or info.get("died", False)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info | {"died": died}

    def _see(self, observation: Any) -> None:
        dtype = np.uint8 if "uint8" in self._inputs["obs"].type else np.float32
        self._seen = np.asarray(observation, dtype)[self._features][None]

    def _act(self, skill: int) -> Any:
        wanted = ["action", *[f"next_{_FRAMES}"] * (_FRAMES in self._state)]
        actions, *frames = self._policy.run(wanted, self._state | {"obs": self._seen, _SKILL: self._one_hots[skill]})
        self._state.update(zip([_FRAMES], frames, strict=False))
        return actions[0]
