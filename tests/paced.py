"""A plug-in env that holds its trial back until the test lets it go, however slow or fast the machine."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Paced(gym.Env):
    """Crawls until `desk/go` exists. Each process that steps it leaves `desk/<pid>`, which holds its Ray node's id."""

    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, desk):
        self.desk = Path(desk)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.t += 1
        if self.t == 5:
            self._sign_in()
            time.sleep(0 if (self.desk / "go").exists() else 0.25)
        return self.np_random.random(2, np.float32), float(action), False, self.t == 5, {}

    def _sign_in(self):
        import ray

        card = self.desk / str(os.getpid())
        if ray.is_initialized() and not card.exists():
            card.write_text(ray.get_runtime_context().get_node_id())
