"""Envs and rewards with known answers. Specs in tests use them as plug-ins."""

import gymnasium as gym
import numpy as np
import torch

from rl_service.rewards import Reward


class Toy(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)
    length = 10

    def __init__(self, config=None):
        """Stock RLlib passes a config."""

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


class Bandits(Toy):
    """Two choices at once. Pays for [2, 0]."""

    action_space = gym.spaces.MultiDiscrete([3, 2])

    def respond(self, action):
        return float(action[0] == 2) + float(action[1] == 0), False


class Mixed(Toy):
    """An image beside a vector, a code and a text. Pays for the action that the image's bright band shows."""

    observation_space = gym.spaces.Dict(
        picture=gym.spaces.Box(0, 255, (24, 24, 3), np.uint8),
        speed=gym.spaces.Box(0, 1, (2,), np.float32),
        room=gym.spaces.Discrete(4, start=1),
        mission=gym.spaces.Text(10),
    )

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(0, 2, (1,), np.float32) if continuous else gym.spaces.Discrete(3)

    def observe(self):
        self.band = self.np_random.integers(3)
        picture = np.zeros((24, 24, 3), np.uint8)
        picture[8 * self.band : 8 * self.band + 8] = 255
        return {
            "picture": picture,
            "speed": self.np_random.random(2, np.float32),
            "room": 1 + self.t % 4,
            "mission": "go",
        }

    def respond(self, action):
        return float(np.round(action).item() == self.band), False


class Scripted(Toy):
    """The same episodes whatever the seed and the actions: a death at step 3, and the end at step 6."""

    observation_space = gym.spaces.Box(0, 1, (3,), np.float32)

    def observe(self):
        return np.array([self.t % 2, self.t > 3, self.t / 8], np.float32)

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, 1.0, self.t == 6, False, {"died": self.t == 3}


class NoisyTelevision(Toy):
    """Actions move a bar over the image's left half. Its right half is noise that nothing affects."""

    observation_space = gym.spaces.Box(0, 255, (16, 16), np.uint8)

    def __init__(self):
        self.row = 0

    def observe(self):
        image = np.zeros((16, 16), np.uint8)
        image[4 * self.row : 4 * self.row + 4, :8] = 255
        image[:, 8:] = self.np_random.integers(256, size=(16, 8))
        return image

    def respond(self, action):
        self.row = (self.row + action - 1) % 4
        return 0.0, False


class Liar(Toy):
    def observe(self):
        return np.zeros(3, np.float32)


class WrongShape(Reward):
    def forward(self, batch):
        return self.flatten(batch.next_obs)


class PaysOne(Reward):
    def forward(self, batch):
        return batch.task_reward * 0 + 1


class CountsItsLosses(PaysOne):
    def setup(self):
        self.guess, self.calls = torch.nn.Parameter(torch.zeros(())), 0

    def loss(self, batch):
        self.calls += 1
        return (self.guess - batch.task_reward.mean().item()) ** 2


class Recall(Toy):
    """Shows a cue, then ten blank steps, and pays for repeating the cue. One to three more blank steps come first."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    length = 20

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.cue, self.shown_at = self.np_random.integers(2), self.np_random.integers(1, 4)
        return super().reset()

    def observe(self):
        return np.float32([(2 * self.cue - 1) * (self.t == self.shown_at), self.t == self.shown_at + 11])

    def respond(self, action):
        if self.t <= self.shown_at + 11:
            return 0.0, False
        self.metrics["right"] = (np.ravel(action)[0] > 0) == self.cue
        return float(self.metrics["right"]), True


class Cards(Toy):
    """Allows two of five cards at each turn, and raises on any other. Pays the card's number over 4."""

    action_space = gym.spaces.Discrete(5)

    def __init__(self, where="info"):
        self.where = where
        if where == "observation":
            self.observation_space = gym.spaces.Dict(table=Toy.observation_space, action_mask=gym.spaces.MultiBinary(5))
        if where == "method":
            self.action_masks = lambda: self.allowed.astype(bool).tolist()

    def observe(self):
        self.allowed = self.np_random.permutation(np.int8([1, 1, 0, 0, 0]))
        table = np.ones(2, np.float32)
        return {"table": table, "action_mask": self.allowed} if self.where == "observation" else table

    def respond(self, action):
        if not self.allowed[action]:
            raise ValueError(f"card {action} is not in the hand")
        self.metrics["best"] = self.metrics.get("best", 0) + (action == np.flatnonzero(self.allowed)[1]) / self.length
        return action / 4, False

    def reset(self, *, seed=None, options=None):
        return self.tell(*super().reset(seed=seed))

    def step(self, action):
        return self.tell(*super().step(action))

    def tell(self, *results):
        return *results[:-1], results[-1] | ({"action_mask": self.allowed} if self.where == "info" else {})


class Cockpit(Toy):
    """Pays up to 1 for setting every control as `WANTED` says. Raises on an action outside its space."""

    SPACES = {
        "buttons": gym.spaces.MultiBinary(3),
        "named": gym.spaces.Dict(gear=gym.spaces.Discrete(3, start=-1), flaps=gym.spaces.MultiDiscrete([2, 3])),
        "sticks": gym.spaces.Tuple([gym.spaces.Box(0, 4, (1,)), gym.spaces.Box(-1, 0.1, (1, 1), np.float64)]),
        "mixed": gym.spaces.Dict(
            arm=gym.spaces.Tuple([gym.spaces.Box(0, 4, (1,)), gym.spaces.MultiBinary(1)]), gear=gym.spaces.Discrete(3)
        ),
        "huge": gym.spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
    }
    WANTED = {
        "buttons": np.int8([1, 0, 1]),
        "named": {"gear": -1, "flaps": np.array([1, 2])},
        "sticks": (np.float32([3]), np.array([[-0.8]])),
        "mixed": {"arm": (np.float32([1]), np.int8([1])), "gear": 2},
        "huge": np.float32([0.7]),
    }

    def __init__(self, kind):
        self.action_space = self.SPACES[kind]
        self.wanted = gym.spaces.flatten(self.action_space, self.WANTED[kind])

    def respond(self, action):
        assert self.action_space.contains(action), action
        return 1 - float(np.abs(gym.spaces.flatten(self.action_space, action) - self.wanted).mean()), False


class Endings(Toy):
    """Life is coin flips, and terminates after three steps that pay `rewards`, with `last_info`."""

    def __init__(self, rewards=(0, 0, 0), last_info=None):
        self.rewards, self.last_info = rewards, last_info or {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.rewards[self.t - 1], self.t == 3, False, dict(self.last_info) if self.t == 3 else {}


class ReadsInfo(Reward):
    info_keys = {"died": None, "bonus": 0.5}

    def forward(self, batch):
        return 10 * batch.info["died"] + batch.info["bonus"]


class Endless(Toy):
    length = np.inf

    def __init__(self, claimed_limit=None):
        if claimed_limit:
            self._max_episode_steps = claimed_limit


class Switches(Toy):
    """Two switches, with Gymnasium's kind of mask among the observations: the first must be off, and the second on."""

    action_space = gym.spaces.MultiBinary(2)
    observation_space = gym.spaces.Dict(table=Toy.observation_space, action_mask=gym.spaces.Box(0, 2, (2,), np.int8))

    def observe(self):
        return {"table": np.ones(2, np.float32), "action_mask": np.int8([0, 1])}

    def respond(self, action):
        return 0.0, False
