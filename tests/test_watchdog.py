"""The thread that watches for an env that hangs."""

import subprocess
import sys

PROGRAM = """
import os, time
import gymnasium as gym
from rl_service.envs.watchdog import watchdog

class Slow(gym.Env):
    def step(self, action):
        time.sleep(0.7)

    def __del__(self, write=os.write):
        write(1, b"freed")

watchdog.watch(60)
Slow().step(0)
"""


def test_the_last_env_that_was_watched_is_freed_at_exit():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], timeout=60) == b"freed"
