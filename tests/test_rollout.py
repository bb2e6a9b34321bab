"""The collector and replay, on an env whose observation is [episode number, step]."""

import numpy as np
import pytest

from rl_service.envs.batch import make_batch
from rl_service.errors import InputError
from rl_service.learning.replay import ReplayBuffer
from rl_service.rollout.collector import Collector
from rl_service.rollout.evaluation import evaluate, make_evaluation_envs
from rl_service.rollout.tally import summarize_episodes
from tests.helpers import module_of, trial_of

NUM_ENVS = 3


def rollouts(frame_stack=1, lengths=(7, 1, 4, 9) * 5):
    trial = trial_of({"id": "toys.py:Counting", "frame_stack": frame_stack}, "random")
    collector = Collector(module_of(trial), make_batch(trial.settings.env, NUM_ENVS), seed=0)
    return [collector.collect(length, explore=True) for length in lengths]


def filled_replay(frame_stack=1, capacity=90):
    replay = ReplayBuffer(capacity, NUM_ENVS, {"obs": frame_stack} if frame_stack > 1 else {}, min_steps=9)
    for fragment, _ in rollouts(frame_stack):
        replay.add(fragment)
        yield replay


def test_no_step_pairs_one_episodes_end_with_the_next_ones_start():
    for fragment, _ in rollouts():
        obs = fragment.obs["obs"]
        np.testing.assert_array_equal(fragment.next_obs["obs"], obs + np.array([0, 1]))
        np.testing.assert_array_equal(fragment.episode_step, obs[..., 1])
        np.testing.assert_array_equal(fragment.terminated, fragment.ended & (obs[..., 0] % 2 == 1))


def test_returns_are_summed_across_fragments():
    episodes = [episode.metrics for _, ended in rollouts() for episode in ended]
    assert {metrics["length"] for metrics in episodes} == {1, 2, 3, 4, 5, 6}
    assert all(m["task_return"] == m["length"] * (m["length"] + 1) / 2 for m in episodes)


def test_evaluation_does_not_favour_short_episodes():
    trial = trial_of("toys.py:Counting", "random")
    result = evaluate(module_of(trial), make_batch(trial.settings.env, 1000), 1000, seed=0, explore=False)
    assert len(result.episodes) == 1000
    assert result.metrics["eval/length"] == pytest.approx(3.5, abs=0.2)


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("frame_stack", [1, 4])
def test_replayed_windows_are_consecutive_steps_of_one_episode(n, frame_stack):
    random = np.random.default_rng(0)
    for replay in filled_replay(frame_stack):
        windows = replay.sample(200, n, random)
        first, last = (replay.observations(windows.positions[:, k])["obs"].numpy().reshape(200, -1, 2) for k in (0, -1))
        lengths, ages = windows.taken.sum(1), np.arange(frame_stack)[::-1]
        assert (first[..., 0] == first[:, :1, 0]).all() and (last[..., 0] == first[..., 0]).all()
        # Before an episode's start, a stack repeats its first frame.
        np.testing.assert_array_equal(first[..., 1], np.maximum(first[:, -1:, 1] - ages, 0))
        np.testing.assert_array_equal(last[..., 1], np.maximum(first[:, -1:, 1] + lengths[:, None] - ages, 0))
        rewards = replay.stored.task_reward[windows.positions[:, :-1]] * windows.taken
        np.testing.assert_array_equal(rewards, (first[:, -1:, 1] + 1 + np.arange(n)) * windows.taken)


def test_whole_windows_are_short_only_when_they_terminate():
    *_, replay = filled_replay()
    windows = replay.sample(500, 4, np.random.default_rng(0), whole=True)
    short = ~windows.taken[:, -1]
    assert short.any() and replay.stored.terminated[windows.last_step][short].all()


def test_every_stored_step_is_sampled_equally_often():
    *_, replay = filled_replay(capacity=1000)
    windows = replay.sample(315_000, 3, np.random.default_rng(0))
    _, counts = np.unique(windows.positions[:, 0], return_counts=True)
    assert len(counts) == NUM_ENVS * 105 and counts.min() > 850 and counts.max() < 1150


def test_stacked_frames_are_stored_once():
    *_, replay = filled_replay(frame_stack=4)
    assert replay.frames["obs"].shape == (90, 2)


def test_a_metric_that_some_episodes_lack_says_how_many_have_it():
    metrics = summarize_episodes("eval", [{"length": 2, "time": 4}, {"length": 6}, {"length": 1, "time": 1}])
    assert metrics == {"eval/length": 3, "eval/time": 2.5, "episodes_with/eval/time": 2}


def test_an_evaluation_episode_that_never_ends_is_cut_or_refused(monkeypatch):
    monkeypatch.setattr("rl_service.rollout.evaluation.MAX_EPISODE_STEPS", 300)
    trial = trial_of("toys.py:Endless", "random")
    envs = make_evaluation_envs(trial.settings.env, module := module_of(trial), 2)
    metrics = evaluate(module, envs, 2, seed=0, explore=False).metrics
    assert (metrics["eval/length"], metrics["eval/cut_short"]) == (300, 1)

    trial = trial_of({"id": "toys.py:Endless", "kwargs": {"claimed_limit": 10}}, "random")
    envs = make_evaluation_envs(trial.settings.env, module := module_of(trial), 2)
    with pytest.raises(InputError, match=r"run for 384 steps.*env.max_episode_steps"):
        evaluate(module, envs, 2, seed=0, explore=False)
