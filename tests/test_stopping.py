"""Thresholds, time limits, held-out envs and the best snapshot."""

import re

import pytest

from rl_service.errors import InputError
from rl_service.store.best import choose_snapshot
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import training_seconds
from tests.helpers import experiment_of
from tests.lab import SMALL_PPO, noise_in
from tests.recorded import BASE, METRIC, Recorded

LEVELS = """import gymnasium as gym
import numpy as np

class Level(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=0, names={}, fails=False):
        self.level, self.names, self.fails, self.steps = level, names, fails, 0
        self.visits = np.zeros((1, 2), int)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.visits[0, action] += 1
        if self.steps == 50 and not self.level:
            print("at step 50")
        if self.fails and self.steps == 50:
            raise ValueError("no floor")
        metrics = {"level": self.names.get(self.level, self.level)}
        return np.zeros(1, np.float32), float(action), True, False, {"episode_metrics": metrics}
"""


def test_thresholds_time_limits_and_held_out_levels_through_the_commands(tmp_path, run_here, ray_cluster):
    (tmp_path / "levels.py").write_text(LEVELS)
    held_out = {"episodes": 2, "interval": 200, "video": False, "env": {"kwargs": {"level": 9}}}
    spec = Recorded(
        tmp_path,
        env={"id": "levels.py:Level", "kwargs": {"names": {9: 90}}},
        algorithm=SMALL_PPO | {"lr": 0.05},
        resources={"num_envs_per_env_runner": 1, "num_cpus_for_main_process": 0.25},
        evaluation=held_out,
        stop={"env_steps": 10**7, "metric": "episode/task_return", "above": 0.9},
        variants={
            "quick": {},
            "timed": {"stop": {"env_steps": None, "metric": None, "above": None, "time_total_s": 1}},
        },
        figures=[{"arrays": "visits"}],
    )
    text = run_here("tune", spec.spec)
    quick, timed = (folder for _, folder in spec.trials.values())
    rows = [row for row in quick.rows() if "eval/level" in row]
    assert [row["episode/task_return"] >= 0.9 for row in rows] == [False] * (len(rows) - 1) + [True]
    assert re.search(rf"Steps to episode/task_return >= 0.9\n.*\n +quick +1 of 1 +{rows[-1]['env_steps']:,} ", text)
    assert {(row["episode/level"], row["eval/level"]) for row in rows} == {(0, 90)}
    assert training_seconds(timed.rows()[-2:-1]) < 1 <= training_seconds(timed.rows()) < 5
    assert "2 finished" in text and "come from evaluation.env" in text and "Not drawn" not in text
    assert not noise_in(text) and quick.printed.read_bytes() == b"at step 50\n"

    text = run_here("evaluate", quick.root, "--step", "best")
    assert re.search(r"eval/level +90 ", text) and "That score was selected" in text

    before = timed.rows()
    longer = before[-1]["env_steps"] + 300
    text = run_here("tune", spec.spec, "--set", f"variants.timed.stop={{time_total_s: null, env_steps: {longer}}}")
    assert "1 trials had finished already" in text and "2 finished" in text
    assert timed.rows()[: len(before)] == before and timed.rows()[-1]["env_steps"] == longer


def test_a_scheduler_stops_a_weak_trial_for_good(tmp_path, run_here, ray_cluster):
    env = {"id": "CartPole-v1", "max_episode_steps": {"grid_search": [500, 1]}}
    sections = {"algorithm": {"name": "random"}, "stop": {"env_steps": 10**6}, "scheduler": {"grace_period": 1024}}
    recorded = Recorded(tmp_path, env=env, evaluation={"interval": 1024, "episodes": 1, "video": False}, **sections)
    recorded.log("default/max_episode_steps=500/seed=0", {1024: 20.0, 10**6: 20.0})
    assert "1 finished, 1 stopped early" in run_here("tune", recorded.spec)
    assert "1 finished, 1 stopped early" in run_here("status")


@pytest.mark.slow
def test_a_failure_starts_with_the_users_line_and_prints_are_kept(tmp_path, run_here, ray_cluster):
    (tmp_path / "levels.py").write_text(LEVELS)
    spec = Recorded(tmp_path, env={"id": "levels.py:Level", "kwargs": {"fails": True}}, stop={"env_steps": 10_000})
    assert "failed: levels.py, line 21: ValueError: no floor" in run_here("tune", spec.spec, expect=1)
    [(_, folder)] = spec.trials.values()
    assert (folder.artifacts / "error.txt").read_bytes().startswith(b'levels.py, line 21\n    raise ValueError("no')
    assert folder.printed.read_bytes() == b"at step 50\n"


@pytest.mark.parametrize(
    ("stop", "state", "env_steps"),
    [
        ({"env_steps": 4096}, "finished", 4096),
        ({"env_steps": 4096, METRIC: 5}, "finished", 2048),
        ({"env_steps": 4096, "metric": METRIC, "below": 3}, "finished", 4096),
        ({"env_steps": 9000, METRIC: 7}, "short of its budget", 4096),
        ({"time_total_s": 20}, "finished", 2048),
        ({"time_total_s": 99}, "short of its budget", 4096),
        # Nothing was evaluated there, so it needs a new folder.
        ({"time_total_s": 10}, "waiting", 0),
    ],
)
def test_a_stored_trial_is_read_where_todays_stop_would_have_ended_it(tmp_path, stop, state, env_steps):
    rows = {1024: {"perf/learn_s": 10}, 2048: {"perf/learn_s": 20, METRIC: 6}, 4096: {"perf/learn_s": 40, METRIC: 4}}
    Recorded(tmp_path, stop={"env_steps": 4096}).log("default/seed=0", rows)
    [result] = Recorded(tmp_path, stop=stop).results().trials
    assert (result.state, result.env_steps) == (state, env_steps)


def test_a_raised_budget_keeps_the_threshold():
    spec = BASE | {"stop": {"env_steps": 5, METRIC: 3}}
    [trial] = experiment_of(spec, assignments=["stop.env_steps=7"], check=False).trials
    assert trial.settings.stop.describe() == f"7 steps or {METRIC} >= 3"


def test_another_held_out_env_is_evaluated_anew_on_the_same_training(tmp_path):
    first = Recorded(tmp_path).log("default/seed=0", {100: 1.0})
    held_out = Recorded(tmp_path, evaluation={"env": {"max_episode_steps": 9}})
    [(trial, folder)] = held_out.trials.values()
    assert folder.descent.parent == first.root.name and trial.identity == first.record()["identity"]
    assert "evaluation.env.max_episode_steps has changed" in held_out.results().notes[0]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"stop": {METRIC: 1}}, "needs either env_steps"),
        ({"stop": {"env_steps": 1, "above": 1}}, "stop.above: has no effect"),
        ({"stop": {"env_steps": 1, "metric": METRIC}}, "needs either `above` or `below`"),
        ({"evaluation": {"env": {"id": "Acrobot-v1"}}}, r"evaluation.env: the policy is trained for .*\[4\].*\[6\]"),
        ({"evaluation": {"env": {"kwargs": {"levle": 1}}}}, "evaluation.env: .*levle"),
        ({"figures": [{"curves": ["a", "b"], "y_label": "c"}]}, "one label for each"),
        ({"figures": [{"curves": "a", "legend": {"b": "c"}}]}, "no variant 'b'"),
    ],
)
def test_bad_settings_are_refused(sections, message):
    with pytest.raises(InputError, match=message):
        experiment_of(BASE | sections)


def test_the_best_snapshot_is_the_latest_with_the_best_score(tmp_path):
    folder = Recorded(tmp_path).log("default/seed=0", {10: 1.0, 20: 5.0, 30: 5.0, 40: float("nan"), 50: 9.0})
    for step in (10, 20, 30, 40):
        Snapshots(folder).save(step, {})
    assert [choose_snapshot(folder, rule).step for rule in ("best", f"lowest:{METRIC}", 20)] == [30, 10, 20]
    for rule, message in {"bset": "should be a whole number", "best:eval/task_retrun": "Did you mean"}.items():
        with pytest.raises(InputError, match=message):
            choose_snapshot(folder, rule)
