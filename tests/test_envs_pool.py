"""`env.backend: envpool`, beside the Python envs that it stands in for."""

from contextlib import closing

import numpy as np
import pytest

from rl_service.envs.batch import make_batch
from rl_service.envs.habits import random_actions
from rl_service.envs.settings import EnvSettings
from rl_service.errors import SettingError
from rl_service.policy.frames import drawing_env, picture_of

pytestmark = pytest.mark.slow


def play(env_id, steps, seed=0, backend="envpool", actions=None, **settings):
    with closing(make_batch(EnvSettings(id=env_id, backend=backend, **settings), 3)) as envs:
        random, first = np.random.default_rng(0), envs.reset(seed)
        choose = (lambda _: random_actions(envs.spaces, first, random)) if actions is None else actions.__getitem__
        return envs.spaces, first, [envs.step(choose(step)) for step in range(steps)]


def plain(steps):
    def arrays(named):
        return {name: array.tolist() for name, array in named.items()}

    ends = [e and (e.envs.tolist(), e.terminated.tolist(), arrays(e.first_obs)) for *_, e, _ in steps]
    return [arrays(step.next_obs) for step in steps], np.round([step.rewards for step in steps], 5).tolist(), ends


@pytest.mark.parametrize("limit", [None, 5, 7])
def test_minigrid_gives_what_the_python_env_gives(limit):
    """The first env walks to the goal in 5 steps, again and again."""
    actions = np.random.default_rng(0).integers(3, size=(210, 3))
    actions[:, 0] = [2, 2, 1, 2, 2] * 42
    options = {"actions": actions, "max_episode_steps": limit}
    ours, theirs = (play("MiniGrid-Empty-5x5-v0", 210, backend=name, **options) for name in ("envpool", "auto"))
    assert plain(ours[2]) == plain(theirs[2]) and ours[2][4].rewards[0] == pytest.approx(1 - 0.9 * 5 / 100)
    assert (ours[0].texts, ours[0].parts["image"].width) == (("mission",), theirs[0].parts["image"].width)


def test_a_fall_on_the_last_step_is_no_time_limit():
    push = np.ones((20, 3), np.int64)
    fall = next(t for t, step in enumerate(play("CartPole-v1", 20, actions=push)[2]) if step.ending)
    for limit, falls in ((fall + 1, True), (fall, False)):
        last = play("CartPole-v1", limit, actions=push, max_episode_steps=limit)[2][-1]
        assert len(last.ending.envs) == 3 and last.ending.terminated.any() == falls
        assert np.abs(last.ending.first_obs["obs"]).max() <= 0.05 < np.abs(last.next_obs["obs"]).max()


@pytest.mark.parametrize("env_id", ["Acrobot-v1", "LunarLander-v3", "Hopper-v5", "CheetahRun-v1", "CoinrunEasy-v0"])
def test_each_family_is_seeded_limited_and_filmed(env_id):
    first, again, other = (play(env_id, 12, seed, max_episode_steps=6) for seed in (0, 0, 1))
    assert plain(first[2]) == plain(again[2]) != plain(other[2])
    assert [step.ending is not None for step in first[2]] == ([False] * 5 + [True]) * 2
    starts = [row.tobytes() for each in (first, other) for row in next(iter(each[1].values()))]
    assert len(set(starts)) == 6
    with drawing_env(EnvSettings(id=env_id, backend="envpool"), 0) as env:
        env.reset(seed=0)
        assert np.ptp(picture_of(env)) > 50


def test_info_reaches_rewards():
    with closing(make_batch(EnvSettings(id="HalfCheetah-v5", backend="envpool"), 2)) as envs:
        envs.info_keys = {"x_velocity": None}
        envs.reset(0)
        step = envs.step(np.zeros((2, 6), np.float32))
    assert step.info["x_velocity"] == pytest.approx(step.rewards, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"id": "MyWayHome-v1"}, "pays no reward"),
        ({"id": "MiniGrid-MultiRoom-N6-v0"}, "cut off the goal"),
        ({"id": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "CartPole-v1", "kwargs": {"gravity": 1}}, "takes no such setting"),
    ],
)
def test_what_it_cannot_run_is_refused(settings, words):
    with pytest.raises(SettingError, match=words):
        make_batch(EnvSettings(backend="envpool", **settings), 1)
