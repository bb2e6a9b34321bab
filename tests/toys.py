"""Envs and rewards with known answers. Specs in tests use them as plug-ins."""

import gymnasium as gym
import numpy as np

from rl_service.rewards import Reward


class Toy(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)
    length = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.metrics = 0, {}
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward, terminated = self.respond(action)
        return self.observe(), reward, terminated, self.t >= self.length, {"episode_metrics": dict(self.metrics)}

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def respond(self, action):
        return 0.0, False


class Buttons(Toy):
    """Pays nothing. Reports the share of steps on which action 2 was taken."""

    def respond(self, action):
        self.metrics["pressed"] = self.metrics.get("pressed", 0) + (action == 2) / self.length
        return 0.0, False


class PaysForTwo(Reward):
    def forward(self, batch):
        return (batch.actions == 2).float()


class Matching(Toy):
    """Pays up to 1 a step for an action in [0, 4] that equals 4 x the first observation."""

    action_space = gym.spaces.Box(0, 4, (1,), np.float32)

    def observe(self):
        self.shown = super().observe()
        return self.shown

    def respond(self, action):
        assert self.action_space.contains(action)
        return 1 - abs(float(action[0]) / 4 - float(self.shown[0])), False


class Quitting(Toy):
    """Life is as surprising as it can be: coin flips. Action 0 ends it."""

    length = 20

    def __init__(self, scale=None, pay=0.0):
        self.scale, self.pay = scale or 1, pay
        self.observation_space = gym.spaces.Box(*((-np.inf, np.inf) if scale else (0, 1)), (4,), np.float32)

    def observe(self):
        return self.scale * self.np_random.integers(2, size=4).astype(np.float32)

    def respond(self, action):
        self.metrics["quit"] = float(action == 0)
        return self.pay, action == 0


class Counting(Toy):
    """Shows [episode number, step]. Episodes end after 1 to 6 steps, by a time limit or for good."""

    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.episode, self.length = self.np_random.integers(2**20), self.np_random.integers(1, 7)
        return super().reset()

    def observe(self):
        return np.array([self.episode, self.t], np.float32)

    def respond(self, action):
        return float(self.t), bool(self.t == self.length and self.episode % 2)


class Forever(Toy):
    """One state, and a reward of 1 on every step."""

    length = 5

    def observe(self):
        return np.ones(2, np.float32)

    def respond(self, action):
        return 1.0, False


class Breaks(Toy):
    def __init__(self, how="never", after=50):
        self.how, self.left = how, after

    def observe(self):
        return super().observe() * (np.nan if self.how == "nan" and self.left < 0 else 1)

    def respond(self, action):
        self.left -= 1
        if self.how == "raise" and self.left < 0:
            raise ValueError("the flux capacitor is empty")
        return 1.0, False
