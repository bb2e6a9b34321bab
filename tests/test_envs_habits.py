"""Envs as people write them give what a tidy env gives, or are refused with the cure."""

import os
import random
from contextlib import closing

import numpy as np
import psutil
import pytest

from rl_service.envs import cores
from rl_service.envs.batch import make_batch
from rl_service.envs.faults import EnvFault
from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings
from rl_service.errors import InputError
from rl_service.launch.plan import cores_per_cpu, describe_envs
from rl_service.policy.frames import drawing_env, picture_of
from tests.habits import named
from tests.helpers import experiment_of
from tests.servers import free_port

ACTIONS = np.random.default_rng(0).integers(3, size=(25, 3))


def batch_of(name, num_envs=3, **settings):
    return closing(make_batch(EnvSettings(id=named(name), **settings), num_envs))


def record(envs, seed=0, between=lambda: None):
    """All that 25 steps give, as plain data. It is read at the end, so that a reused array would show."""
    first, steps = envs.reset(seed), [(between(), envs.step(actions))[1] for actions in ACTIONS]
    rows = [(s.next_obs["obs"].tolist(), np.array(s.rewards).tolist(), s.died.tolist()) for s in steps]
    ends = [
        e and (e.envs.tolist(), e.terminated.tolist(), e.first_obs["obs"].tolist(), e.metrics) for *_, e, _ in steps
    ]
    return first["obs"].tolist(), rows, ends


def record_of(name, **settings):
    with batch_of(name, **settings) as envs:
        return record(envs)


def spec_of(name, **env):
    return {"env": {"id": named(name)} | env, "algorithm": {"name": "dqn"}, "stop": {"env_steps": 1}}


@pytest.mark.parametrize("name", ["Reuses", "OnlyOne", "SharesItsEngine"])
def test_a_bad_habit_changes_no_result(name, monkeypatch):
    monkeypatch.setenv("TESTS_ENGINE_OWNER", "")
    children = psutil.Process().children()
    assert record_of(name, max_episode_steps=4) == record_of("Walk", max_episode_steps=4)
    with drawing_env(EnvSettings(id=named(name)), 0) as env:
        place = env.reset(seed=0)[0][0]
        assert picture_of(env).tolist() == [[[int(25.5 * place)] * 3] * 8] * 8
    assert psutil.Process().children() == children


def test_stacked_frames_of_an_env_that_reuses_its_array_differ():
    settings = EnvSettings(id=named("Reuses"), wrappers=[{"id": "FrameStackObservation", "kwargs": {"stack_size": 2}}])
    with make_env(settings) as env:
        env.reset(seed=0)
        assert np.diff(env.step(2)[0][:, 0]) == pytest.approx([2])


def test_is_success_becomes_a_metric():
    ends = filter(None, record_of("Walk", max_episode_steps=4)[2])
    pairs = {
        (done, metrics["success"]) for _, dones, _, each in ends for done, metrics in zip(dones, each, strict=True)
    }
    assert pairs == {(True, 1.0), (False, 0.0)}


def test_global_generators_follow_the_seed_and_neither_disturb_nor_are_disturbed():
    np.random.seed(5)
    random.seed(5)
    with batch_of("DrawsGlobally") as training, batch_of("DrawsGlobally") as evaluation:
        alone = record(training)
        assert record(training, between=lambda: evaluation.reset(1)) == alone != record(training, seed=1)
    assert (np.random.random(), random.random()) == (np.random.RandomState(5).random(), random.Random(5).random())


def test_a_slow_env_spreads_over_free_cores_with_the_same_results(monkeypatch):
    expected = record_of("Walk")
    monkeypatch.setenv(cores.PER_CPU, "2")
    with batch_of("Slow") as slow, batch_of("Walk") as fast:
        slow.info_keys = {"pid": None}
        assert record(slow) == expected
        pids = slow.step(ACTIONS[0]).info["pid"]
        assert pids[0] == os.getpid() != pids[1] == pids[2] and len(fast.envs) == 3
    assert not psutil.pid_exists(int(pids[1]))


def test_free_cores_are_shared_among_all_the_trials():
    trials = experiment_of(spec_of("Walk") | {"seeds": 2}).trials
    assert [cores_per_cpu(trials, count) for count in (1, 2, 8)] == [1, 1, 4]


@pytest.mark.parametrize("backend", ["serial", "subprocess"])
def test_a_fault_in_mid_run_names_the_step_and_the_value(backend):
    with batch_of("GoesWrong", 1, kwargs={"observation": float("nan")}, backend=backend) as envs:
        envs.reset(0)
        with pytest.raises(EnvFault, match=r"'obs'\[0\] is NaN, at step 3 of an episode, after 60 steps of env copy 0"):
            for _ in range(60):
                envs.step(np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ({"observation": 1e6}, r"1e\+06, far outside its space \[0, 9\], at step 3"),
        ({"observation": [1, 2]}, r"should be numbers of shape \(1,\), not array\(\[1., 2.\]\)"),
        ({"reward": float("-inf")}, "the reward is -inf"),
        ({"metric": [1, 2]}, r"\['cost'\] is \[1, 2\], at step 3"),
        ({"observation": 10.0, "metric": float("nan")}, None),
    ],
)
def test_what_counts_as_a_fault(kwargs, words):
    with batch_of("GoesWrong", 1, kwargs=kwargs) as envs:
        envs.reset(0)
        assert [envs.step(np.zeros(1, np.int64)).ending for _ in range(59)][-3].metrics == [{"cost": 0}]
        if words:
            with pytest.raises(EnvFault, match=words):
                envs.step(np.zeros(1, np.int64))
        else:
            assert envs.step(np.zeros(1, np.int64)).ending.metrics == [{}]


@pytest.mark.parametrize(
    ("name", "env", "words"),
    [
        ("OldStep", {}, "returns 4 values.*terminated, truncated"),
        ("OldStep", {"max_episode_steps": 5}, "returns 4 values"),
        ("OldReset", {}, r"def reset\(self, \*, seed=None"),
        ("BareReset", {}, "return `observation, info`"),
        ("NoEnv", {}, "is no gymnasium.Env"),
        ("Walk", {"wrappers": ["NormalizeObservation"]}, "algorithm.normalize_observations: true"),
        ("Walk", {"wrappers": [named("Centres")]}, "Centres learns.*algorithm.normalize_observations"),
        ("normalized_inside", {}, "rewards.task.normalize: scale"),
        ("Walk", {"backend": "vector"}, "is no vector env"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cure(name, env, words):
    with pytest.raises(InputError, match=words):
        experiment_of(spec_of(name, **env))


def test_an_env_of_which_a_machine_holds_only_one_is_refused():
    with pytest.raises(InputError, match=r"even in a process of its own.*own port"):
        experiment_of(spec_of("HoldsAPort", kwargs={"port": free_port()}))


def test_a_wrapper_whose_records_change_nothing_is_taken():
    assert len(experiment_of(spec_of("Walk", wrappers=[named("KeepsRecords")])).trials) == 1


def test_pygame_draws_without_a_display_and_no_setting_outlasts_the_video(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with drawing_env(EnvSettings(id=named("SeesItsDriver")), 0) as env:
        env.reset()
        assert picture_of(env).shape == (8, 8, 3) and picture_of(env).min() == 200
    assert "SDL_VIDEODRIVER" not in os.environ


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize(
    ("name", "mode"),
    [("Walks", "NextStep"), ("Walks", "SameStep")]
    + [(name, mode) for name in ("MaskedWalks", "synced_walks") for mode in ("NextStep", "SameStep", "Disabled")],
)
def test_a_vector_env_in_any_mode_gives_what_single_envs_give(name, mode, limit):
    with batch_of(name, kwargs={"mode": mode}, max_episode_steps=limit) as envs:
        assert record(envs) == record_of("WalkFromZero", max_episode_steps=limit)
        assert isinstance(envs.envs, list) == (name == "Walks" and (mode == "NextStep" or bool(limit)))
        assert envs.spaces.max_episode_steps == limit


def test_a_vector_env_takes_wrappers_and_is_filmed():
    settings = {"kwargs": {"mode": "SameStep"}, "wrappers": [{"id": "ClipReward", "kwargs": {"max_reward": 1}}]}
    assert record_of("Walks", **settings) == record_of("WalkFromZero", wrappers=settings["wrappers"])
    with drawing_env(EnvSettings(id=named("Walks"), **settings), 0) as env:
        env.reset()
        env.step(2)
        assert picture_of(env).max() == 40


def test_validate_tells_what_random_episodes_are_like_and_what_will_hurt():
    fine = "\n".join(describe_envs(experiment_of(spec_of("Walk", max_episode_steps=1)), 1))
    assert "'obs' is read as 1 number, unscaled" in fine and "Note" not in fine
    assert "8 random episodes: length 1, return" in fine and "env steps/s" in fine
    poor = "\n".join(describe_envs(experiment_of(spec_of("Frozen")), 1))
    for words in ("no random episode ended", "Set env.max_episode_steps", "'obs' never changed", "always 0"):
        assert words in poor
