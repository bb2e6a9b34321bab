"""`search: optuna`."""

import math
import re
import shlex

import pytest

from rl_service.errors import InputError
from rl_service.launch.job import Job
from rl_service.launch.study import Study
from rl_service.spec.load import Options, load_experiments
from rl_service.store.layout import folders_in
from rl_service.store.output import Shelf
from tests.helpers import experiment_of
from tests.recorded import BASE, Recorded

HILL = """import time
import gymnasium as gym
import numpy as np

class Hill(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, x, api_key=""):
        self.x = x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.001)
        return np.zeros(1, np.float32), self.np_random.normal(-abs(self.x - 0.3), 0.001), True, False, {}
"""
LEARNING_RATES = {"algorithm": {"name": "ppo", "lr": {"loguniform": [1e-6, 1]}}, "search": "optuna", "num_samples": 30}


def study_of(recorded):
    experiment = recorded.experiment
    return Study(experiment.overview.search, experiment.spaces["default"], budget=100)


def add_point(study, recorded, coordinates):
    shelf = Shelf(recorded.output)
    trials = study.space.trials_at(coordinates)
    return study.add(coordinates, [Job(recorded.experiment, trial, shelf.place(trial)) for trial in trials])


def test_a_search_runs_resumes_and_writes_its_best_point_for_fresh_seeds(tmp_path, run_here, ray_cluster):
    (tmp_path / "hill.py").write_text(HILL)
    recorded = Recorded(
        tmp_path,
        env={"id": "hill.py:Hill", "kwargs": {"x": {"uniform": [0, 1]}, "api_key": "made-up-key"}},
        algorithm={"name": "random"},
        evaluation={"episodes": 1, "video": False},
        search="optuna",
        num_samples=2,
    )
    first = recorded.log(next(iter(recorded.trials)), {104: -5.0})
    text = run_here("tune", recorded.spec)
    [second] = [folder for folder in folders_in(recorded.output / "spec") if folder != first]
    assert "1 trials had finished already" in text and "Best of 2 points" in text

    best = second.record()["point"]["env.kwargs.x"]
    assert second.rows()[-1]["eval/task_return"] == pytest.approx(-abs(best - 0.3), abs=0.01)
    file = shlex.split(text.splitlines()[-1])[2]
    [trial] = load_experiments([file], Options(check=False))[0].trials
    assert (trial.settings.env.kwargs["x"], trial.seed) == (best, 1) and "That score was selected" in text
    with open(file) as stream:
        assert "made-up-key" not in stream.read()

    assert first.superseded() is second.superseded() is None
    moved = (tmp_path / "rl_results").rename(tmp_path / "my results")
    command = shlex.split(run_here("report", recorded.spec, "--output", moved).splitlines()[-1])
    assert command[3:] == ["--output", str(moved)]


@pytest.mark.slow
def test_weak_points_are_stopped_with_all_their_seeds_and_stay_stopped(lab):
    (lab.work / "hill.py").write_text(HILL)
    sections = {"env": {"id": "hill.py:Hill", "kwargs": {"x": {"uniform": [0, 1]}}}, "algorithm": {"name": "random"}}
    spec = lab.write_spec(**sections, search="optuna", num_samples=6, seeds=2, stop={"env_steps": 3000})
    text = lab.run("tune", spec, "--num-cpus", 1)
    statuses = [folder.status() for folder in lab.folders()]
    assert len(statuses) == 12 and {status.state for status in statuses} == {"finished", "stopped early"}
    assert any(status.env_steps == 0 for status in statuses) and "Best of 6 points" in text
    assert "12 trials had finished already" in lab.run("tune", spec)
    assert [folder.status() for folder in lab.folders()] == statuses
    assert re.search(r"seeds 2,3\n(.|\n)*Trials: 2 finished", lab.run(*shlex.split(text.splitlines()[-1])[1:]))


def test_later_points_gather_where_the_mean_over_seeds_is_best(tmp_path):
    recorded = Recorded(tmp_path, **LEARNING_RATES, seeds=2)
    study, distances = study_of(recorded), []
    for _ in range(30):
        point = add_point(study, recorded, study.propose())
        exponent = math.log10(point.coordinates["algorithm.lr"])
        # Each seed alone is best at -5 or at -1, and their mean at -3.
        for job, peak in zip(point.jobs, (-5, -1), strict=True):
            study.hear(point, job, [(100, -((exponent - peak) ** 2))])
            study.finish(point, job)
        distances.append(abs(exponent + 3))
    # Random draws would be 1.5 away on average.
    assert sum(distances[10:]) / 20 < 1.1 and min(distances) < 0.1


def test_a_point_is_stopped_by_its_mean_over_seeds_once_another_has_finished(tmp_path):
    recorded = Recorded(tmp_path, **LEARNING_RATES, seeds=2)
    study = study_of(recorded)
    first, second = (add_point(study, recorded, {"algorithm.lr": lr}) for lr in (0.1, 0.2))
    assert study.rungs == [10, 30, 90]
    for job in first.jobs:
        study.hear(first, job, [(10, 5.0), (100, 5.0)])
    assert study.hear(second, second.jobs[0], [(10, 4.0)]) and not study.is_behind(second, second.jobs[0])
    for job in first.jobs:
        study.finish(first, job)
    assert study.is_behind(second, second.jobs[0])
    study.hear(second, second.jobs[1], [(10, 8.0)])
    assert not study.is_behind(second, second.jobs[0])


def test_an_edit_starts_a_new_search_and_sets_the_old_one_aside(tmp_path):
    recorded = Recorded(tmp_path, **LEARNING_RATES)
    for lr in (0.1, 0.2):
        add_point(study_of(recorded), recorded, {"algorithm.lr": lr}).jobs[0].queue()
    assert [arm.name for arm in recorded.results().arms] == ["default/lr=0.1", "default/lr=0.2"]
    edited = Recorded(tmp_path, **LEARNING_RATES, rewards={"count": {}}).results()
    assert len(edited.arms) == 1 and len(edited.set_aside) == 2


def test_a_few_choices_are_each_tried_once(tmp_path):
    recorded = Recorded(tmp_path, **LEARNING_RATES | {"algorithm": {"name": "ppo", "hiddens": {"choice": [[8], [9]]}}})
    study = study_of(recorded)
    points = [add_point(study, recorded, study.propose()) for _ in range(2)]
    assert sorted(point.jobs[0].trial.settings.algorithm.hiddens for point in points) == [[8], [9]]
    assert study.propose() is None


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"algorithm": {"name": "ppo"}}, "search: has no effect"),
        ({"num_samples": 1}, "needs num_samples"),
        ({"algorithm": {"name": "ppo", "gamma": {"uniform": [0, 1.001]}}}, "gamma: should be less"),
        ({"env": {"id": {"grid_search": ["CartPole-v1"]}}}, "Use `choice`"),
        ({"stop": {"time_total_s": 5}}, "give only env_steps"),
        ({"search": "hyperopt"}, "Did you mean|Choose from"),
        ({"search": {"mode": "min"}, "scheduler": {"mode": "max"}}, "given in `search` too"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_it_starts(sections, message):
    with pytest.raises(InputError, match=message):
        experiment_of(BASE | LEARNING_RATES | sections)
