"""Envs as people write them. Most are `Walk` with one bad habit. Without torch, so that a subprocess starts quickly."""

import os
import random
import socket
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space


class Walk(gym.Env):
    """Starts at random in [0, 1), and adds each action. Pays the action, and succeeds on reaching 4."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = gym.spaces.Box(0, 9, (1,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.first_place()
        return self.show(), {}

    def first_place(self):
        return self.np_random.random()

    def show(self):
        return np.float32([self.place])

    def step(self, action):
        self.place += action
        return self.show(), float(action), self.place >= 4, False, {"is_success": self.place >= 4, "died": action == 0}

    def render(self):
        return np.full((8, 8), self.place / 10)


class Reuses(Walk):
    """Every copy fills the same arrays and the same `info`."""

    buffers = np.zeros(1, np.float32), np.zeros(1), np.zeros(1, bool), np.zeros(1, bool)
    info = {}

    def show(self):
        self.buffers[0][:] = self.place
        return self.buffers[0]

    def step(self, action):
        *values, info = super().step(action)
        for buffer, value in zip(self.buffers, values, strict=True):
            buffer[:] = value
        self.info.update(info)
        return *self.buffers, self.info


class DrawsGlobally(Walk):
    def first_place(self):
        return (np.random.random() + random.random()) / 2


class Slow(Walk):
    def step(self, action):
        time.sleep(0.002)
        *values, info = super().step(action)
        return *values, info | {"pid": os.getpid()}


class OnlyOne(Walk):
    """Not even after the first has closed can a process have another."""

    def __init__(self):
        if os.environ.get("TESTS_ENGINE_OWNER") == str(os.getpid()):
            raise RuntimeError("the engine is loaded already")
        os.environ["TESTS_ENGINE_OWNER"] = str(os.getpid())


class SharesItsEngine(Walk):
    """A second copy raises no error, and moves the first."""

    engine = {}
    place = property(lambda self: self.engine["place"], lambda self, place: self.engine.update(place=place))


class HoldsAPort(Walk):
    def __init__(self, port):
        self.server = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.server.close()


class GoesWrong(Walk):
    """At the 3rd step of its 20th episode. Each has 3 steps."""

    def __init__(self, observation=0.0, reward=0.0, metric=0.0):
        self.wrong, self.episodes = (np.float64(observation).reshape(-1), reward, metric), 0

    def reset(self, *, seed=None, options=None):
        self.steps, self.episodes = 0, self.episodes + 1
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        observation, reward, metric = self.wrong if (self.episodes, self.steps) == (20, 3) else (self.show(), 0.0, 0.0)
        return observation, reward, self.steps == 3, False, {"episode_metrics": {"cost": metric}}


class OldStep(Walk):
    def step(self, action):
        return self.show(), 0.0, False, {}


class OldReset(Walk):
    def reset(self):
        return np.zeros(1, np.float32)


class BareReset(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class NoEnv:
    """Derives from nothing."""


class Frozen(Walk):
    def show(self):
        return np.ones(1, np.float32)

    def step(self, action):
        return self.show(), 0.0, False, False, {}


class SeesItsDriver(Walk):
    def render(self):
        import pygame

        pygame.display.init()
        return np.full((8, 8, 4), 0 if pygame.display.get_driver() == "dummy" else 200, np.uint8)


class Centres(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.mean = gym.spaces.Box(-9, 9, (1,), np.float32), np.zeros(1)

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


class KeepsRecords(gym.Wrapper):
    max_place = 0.0

    def step(self, action):
        self.max_place += 1.0
        return self.env.step(action)


def normalized_inside():
    return gym.wrappers.NormalizeReward(Walk())


class Walks(gym.vector.VectorEnv):
    """`Walk` from 0, for many at once, in any autoreset mode. Unless subclassed, `reset` restarts them all."""

    def __init__(self, num_envs, mode):
        self.num_envs, self.mode = num_envs, AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode, "render_modes": ["rgb_array"]}
        self.single_observation_space, self.single_action_space = Walk.observation_space, Walk.action_space
        self.action_space = batch_space(Walk.action_space, num_envs)
        self.places, self.over = np.zeros((num_envs, 1), np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        return self.restart(slice(None))

    def restart(self, envs):
        self.places[envs], self.over[envs] = 0, False
        return self.places, {}

    def step(self, actions):
        assert self.mode is not AutoresetMode.DISABLED or not self.over.any()
        rewards = np.where(self.over, 0, actions)
        self.places[:, 0] = np.where(self.over, 0, self.places[:, 0] + actions)
        over = self.over = self.places[:, 0] >= 4
        info = {"is_success": over, "died": actions == 0}
        if self.mode is AutoresetMode.SAME_STEP and over.any():
            over = over.copy()
            last = {"final_obs": self.places.copy(), "_final_obs": over, "final_info": info | {"is_success": over}}
            info = {"is_success": over & False, "died": actions == 0} | last
            self.restart(over)
        return self.places, rewards, over, np.zeros(self.num_envs, bool), info

    def render(self):
        return [np.full((8, 8, 3), 20 * place[0], np.uint8) for place in self.places]


class MaskedWalks(Walks):
    def reset(self, *, seed=None, options=None):
        return self.restart((options or {}).get("reset_mask", slice(None)))


class WalkFromZero(Walk):
    def first_place(self):
        return 0.0


def synced_walks(num_envs, mode):
    return gym.vector.SyncVectorEnv([WalkFromZero] * num_envs, autoreset_mode=AutoresetMode(mode))


def named(name):
    """As `env.id`."""
    return f"{Path(__file__)}:{name}"
