"""Other people's envs as batches, and what one step of a batch means."""

import gymnasium as gym
import numpy as np
import pytest

from rl_service.envs.batch import make_batch
from rl_service.envs.batched import BatchedEnv, BatchOfOne
from rl_service.envs.make import make_env, probe_spaces
from rl_service.envs.native import NativeBatch
from rl_service.envs.settings import EnvSettings
from rl_service.errors import SettingError


class BatchedClimb(BatchedEnv):
    """Shows the sum of the episode's actions, and ends when that reaches 4."""

    def __init__(self, **kwargs):
        super().__init__(gym.spaces.Box(0, 9, (1,), np.float32), gym.spaces.Discrete(3), **kwargs)
        self.heights = np.zeros((self.num_envs, 1), np.float32)

    def restart(self, envs):
        self.heights[envs] = 0

    def advance(self, actions):
        self.heights[:, 0] += actions
        return actions.astype(float), self.heights[:, 0] >= 4, {"died": actions == 0}

    def observe(self):
        return self.heights.copy()

    def episode_metrics(self):
        return {"height": self.heights[:, 0].copy()}


class Climb(BatchOfOne):
    rules_class = BatchedClimb


class Camera(gym.Env):
    """Hands out the same arrays again and again, filled with the step's number."""

    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), joints=gym.spaces.Box(0, 9, (2,), np.float64)
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.obs = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        for array in self.obs.values():
            array[:] = 0
        return self.obs, {}

    def step(self, action):
        for array in self.obs.values():
            array += 1
        return self.obs, 0.0, self.obs["joints"][0] == 2, False, {}


def test_native_and_serial_batches_agree_on_what_a_step_is():
    settings = EnvSettings(id=f"{__file__}:Climb", max_episode_steps=3)
    native = NativeBatch(BatchedClimb(num_envs=3, max_episode_steps=3), probe_spaces(settings))
    for envs in (native, make_batch(settings, 3)):
        assert not envs.reset(0)["obs"].any()
        steps = [envs.step(np.array([2, 1, 0])) for _ in range(4)]
        assert [s.next_obs["obs"][:, 0].tolist() for s in steps] == [[2, 1, 0], [4, 2, 0], [2, 3, 0], [4, 1, 0]]
        assert all(list(s.rewards) == [2, 1, 0] and s.died.tolist() == [False, False, True] for s in steps)
        assert steps[0].ending is None
        endings = [(s.ending.envs.tolist(), s.ending.terminated.tolist(), s.ending.metrics) for s in steps[1:3]]
        assert endings == [([0], [True], [{"height": 4}]), ([1, 2], [False, False], [{"height": 3}, {"height": 0}])]
        assert steps[2].ending.first_obs["obs"].tolist() == [[0], [0]]


def test_an_image_with_a_vector_survives_an_env_that_reuses_its_arrays():
    envs = make_batch(EnvSettings(id=f"{__file__}:Camera"), 2)
    first, _, last = envs.reset(0), envs.step(np.zeros(2, np.int64)), envs.step(np.zeros(2, np.int64))
    assert {name: part.kind for name, part in envs.spaces.parts.items()} == {"image": "image", "joints": "vector"}
    assert (last.next_obs["image"].dtype, last.next_obs["joints"].dtype) == (np.uint8, np.float32)
    for name in ("image", "joints"):
        assert (last.next_obs[name] == 2).all() and not last.ending.first_obs[name].any() and not first[name].any()


@pytest.mark.parametrize(
    ("settings", "widths"),
    [
        (
            {"id": "MiniGrid-Empty-5x5-v0", "observation_keys": ["image", "direction"]},
            {"image": 7 * 7 * 3 * 11, "direction": 4},
        ),
        ({"id": "FrozenLake-v1"}, {"obs": 16}),
        ({"id": "Blackjack-v1"}, {"0": 32, "1": 11, "2": 2}),
    ],
)
def test_envs_of_category_codes_run_as_batches(settings, widths):
    envs, rng, episodes = make_batch(EnvSettings(**settings), 3), np.random.default_rng(0), 0
    assert {name: part.width for name, part in envs.spaces.parts.items() if part.kind == "category"} == widths
    envs.reset(0)
    for _ in range(100):
        step = envs.step(rng.integers(envs.spaces.actions.n, size=3))
        episodes += len(step.ending.envs) if step.ending else 0
        for name, part in envs.spaces.parts.items():
            assert step.next_obs[name].shape == (3, *part.shape) and (step.next_obs[name] <= part.high).all()
    assert episodes >= 3


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_episode_steps": 60}, {"kwargs": {"episodic_life": True, "img_height": 64, "grayscale": False}}],
)
def test_a_single_atari_env_equals_the_vector_env(settings):
    settings = EnvSettings(id="ALE/Breakout-v5", **settings)
    envs, rng, lengths = make_batch(settings, 1), np.random.default_rng(0), [0]
    assert isinstance(envs, NativeBatch)
    with make_env(settings) as single:
        np.testing.assert_array_equal(envs.reset(7)["obs"][0], single.reset(seed=7)[0])
        while len(lengths) < 3:
            actions = rng.integers(4, size=1)
            step, (obs, reward, terminated, truncated, _) = envs.step(actions), single.step(actions[0])
            lengths[-1] += 1
            # At a time limit of its own, ALE pools the last observation from other frames.
            assert truncated or (step.next_obs["obs"][0] == obs).all()
            assert (step.rewards[0], step.ending is not None) == (reward, terminated or truncated)
            if step.ending:
                lengths.append(0)
                assert step.ending.terminated[0] == terminated == (not settings.max_episode_steps)
                np.testing.assert_array_equal(step.ending.first_obs["obs"][0], single.reset()[0])
    assert obs.shape == ((64, 84, 3) if settings.kwargs else (84, 84)) and obs.dtype == np.uint8
    # Five lives take over 100 steps to lose.
    assert lengths[:2] == [60, 60] if settings.max_episode_steps else (lengths[0] < 100) == bool(settings.kwargs)


@pytest.mark.parametrize("clipped", [False, True])
def test_atari_reports_the_games_own_score(clipped):
    kwargs = {"reward_clipping": True} if clipped else {}
    envs = make_batch(EnvSettings(id="ALE/SpaceInvaders-v5", kwargs=kwargs, max_episode_steps=150), 2)
    envs.reset(0)
    steps = [envs.step(np.ones(2, np.int64)) for _ in range(150)]
    returns, scores = sum(s.rewards for s in steps), np.array([m["score"] for m in steps[-1].ending.metrics])
    # An invader is worth at least 5.
    assert returns.min() > 0 and not (scores % 5).any()
    assert (returns * 5 <= scores).all() if clipped else (returns == scores).all()
    assert (steps[-1].next_obs["obs"] != steps[-1].ending.first_obs["obs"]).any((1, 2)).all()


@pytest.mark.parametrize("kwargs", [{"obs_type": "ram"}, {"stack_num": 4}, {"frameskip": [2, 5]}, {"mode": 1}])
@pytest.mark.parametrize("make", [make_env, lambda settings: make_batch(settings, 2)])
def test_atari_refuses_what_it_cannot_honour(make, kwargs):
    with pytest.raises(SettingError, match=f"env.kwargs.{next(iter(kwargs))}"):
        make(EnvSettings(id="ALE/Pong-v5", kwargs=kwargs))


def test_atari_is_filmed_in_colour():
    with make_env(EnvSettings(id="ALE/Breakout-v5"), render=True) as env:
        env.reset(seed=0)
        first = env.render().copy()
        for _ in range(5):
            env.step(2)
        assert first.shape == (210, 160, 3) and np.ptp(first, axis=2).any() and (env.render() != first).any()


@pytest.mark.parametrize("game", ["Assault", "SpaceInvaders", "Carnival", "Riverraid", "Gravitar", "Berzerk"])
def test_smirls_games_load(game):
    envs = make_batch(EnvSettings(id="rl_service/Atari-v0", kwargs={"game": game}), 1)
    envs.reset(0)
    frames = [envs.step(np.ones(1, np.int64)).next_obs["obs"] for _ in range(40)]
    assert frames[0].shape == (1, 48, 64) and np.ptp(frames, axis=0).any()


def test_smirls_protocol_restarts_a_lost_game_within_the_episode():
    envs = make_batch(EnvSettings(id="rl_service/Atari-v0", kwargs={"game": "breakout"}), 1)
    envs.reset(0)
    steps = [envs.step(np.ones(1, np.int64)) for _ in range(500)]
    assert [s.ending is not None for s in steps] == [False] * 499 + [True] and not steps[-1].ending.terminated[0]
    assert steps[-1].ending.metrics[0]["deaths"] == sum(s.died[0] for s in steps) > 1
