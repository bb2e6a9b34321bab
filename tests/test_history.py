"""Whatever was run before, a spec's report is that of one clean run of it. Trials train in this process."""

import json
import random
import shutil
from pathlib import Path

import pytest
import yaml

import rl_service
from rl_service.launch.job import Job
from rl_service.launch.warm_start import WarmStarts
from rl_service.report.results import read_results
from rl_service.spec.load import Options
from rl_service.store.checkpoints import Checkpoints, Snapshots
from rl_service.store.lineage import superseded
from rl_service.store.location import Location
from rl_service.store.names import load_for
from rl_service.store.output import Shelf, trial_folders
from rl_service.trial.trainable import is_transient
from rl_service.trial.training import Training
from tests.helpers import write_spec
from tests.test_format1 import unpack

PLUGIN = """
import torch
from toys import Toy
from rates import PAY
from rl_service.rewards import Reward

class Paid(Toy):
    length = 3

    def respond(self, action):
        return PAY * (action + self.np_random.random()), False

class Clock(Reward):
    def setup(self):
        self.register_buffer("steps", torch.zeros(()))

    def update_statistics(self, batch):
        self.steps += len(batch.died)

    def forward(self, batch):
        return self.steps.expand(len(batch.died)).clone()
"""
# Nothing is learned, so a value depends only on the code, the seed, the step and the way of evaluating.
FROZEN = {"lr": 0, "hiddens": [4], "normalize_observations": False}
PPO = FROZEN | {"name": "ppo", "train_batch_size": 16, "minibatch_size": 16, "num_epochs": 1}
DQN = FROZEN | {"name": "dqn", "rollout_fragment_length": 8, "num_steps_sampled_before_learning_starts": 1e6}
SPEC = {
    "env": {"id": "mine.py:Paid"},
    "algorithm": PPO,
    "rewards": {"task": {}, "mine.py:Clock": {"weight": 0}},
    "resources": {"num_envs_per_env_runner": 2},
    "evaluation": {"episodes": 2, "interval": 48, "video": False},
    "checkpoints": {"interval_s": 3600},
    "stop": {"env_steps": 96},
}


class Cut(BaseException):
    pass


class Desk:
    def __init__(self, folder):
        self.folder, self.output, self.rounds = folder, Location.of(folder / "rl_results"), 0
        folder.mkdir(exist_ok=True)
        self.edit("mine.py", PLUGIN)
        self.edit("rates.py", "PAY = 1.0")

    def edit(self, name, text):
        (self.folder / name).write_text(text)

    def experiment(self, spec, name="spec"):
        return load_for(self.output, [write_spec(self.folder, spec, name)], Options(check=False))[0]

    def run(self, spec, name="spec", fresh=False, rounds=None, ending="interrupted"):
        """As `tune` does. After that many rounds each trial is `interrupted`, has `failed`, or is left `running`."""
        experiment = self.experiment(spec, name)
        jobs = [Job(experiment, *pair) for pair in trial_folders(self.output, experiment, fresh)]
        pending = [job for job in jobs if not job.is_complete()]
        starts = WarmStarts(pending, self.output)
        for job in jobs:
            job.queue() if job in pending else job.keep()
        for job in filter(starts.hand_over, pending):
            self._train(job, rounds, ending)
        return [job.folder for job in jobs]

    def _train(self, job, rounds, ending):
        training, first = Training(job.trial, job.folder), self.rounds
        log = training._log_if_due

        def count(*arguments):
            log(*arguments)
            self.rounds += 1
            if self.rounds - first == rounds:
                raise Cut

        training._log_if_due = count
        try:
            training.restore()
            training.train_for(600)
        except Cut:
            if ending == "interrupted":
                training.checkpoint()
            training.write(ending)
        finally:
            training.close()

    def finals(self, spec, name="spec"):
        results = read_results(self.output, self.experiment(spec, name)).trials
        metrics = ("eval/task_return", "eval/reward/clock")
        return {r.trial.name: (r.env_steps, *map(r.value, metrics)) for r in results if r.state == "finished"}


@pytest.fixture
def desk(tmp_path, ray_cluster):
    return Desk(tmp_path / "desk")


def with_stop(env_steps, spec=SPEC, **evaluation):
    return spec | {"stop": {"env_steps": env_steps}, "evaluation": spec["evaluation"] | evaluation}


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_after_any_history_the_report_is_that_of_one_clean_run(desk, tmp_path, seed):
    draw = random.Random(seed)
    spec = SPEC | {"algorithm": (PPO, DQN)[seed % 2]}
    for _ in range(12):
        match draw.choice(["stop", "stop", "stop", "evaluation", "evaluation", "seeds", "code", "setting"]):
            case "stop":
                spec = with_stop(draw.choice([16, 30, 48, 50, 64, 96, 130]), spec)
            case "evaluation":
                change = {"episodes": draw.randint(1, 2), "explore": draw.random() < 0.5}
                spec = with_stop(spec["stop"]["env_steps"], spec, **change, interval=draw.choice([32, 48]))
            case "seeds":
                spec = spec | {"seeds": draw.choice([[0], [1], [0, 1]])}
            case "code":
                desk.edit("rates.py", f"PAY = {draw.choice([1.0, 1.0, 2.0])}  # {draw.random()}")
            case "setting":
                spec = spec | {"algorithm": spec["algorithm"] | {"hiddens": [draw.choice([4, 4, 5])]}}
        if draw.random() < 0.85:
            cut = {"rounds": draw.choice([None, None, 1, 2, 3, 4]), "fresh": draw.random() < 0.1}
            desk.run(spec, **cut, ending=draw.choice(["interrupted", "failed", "running"]))

    clean = Desk(tmp_path / "clean")
    shutil.copy(desk.folder / "rates.py", clean.folder)
    clean.run(spec)
    expected = clean.finals(spec)
    assert len(expected) == len(spec.get("seeds", [0]))
    assert desk.finals(spec).items() <= expected.items()
    desk.run(spec)
    assert desk.finals(spec) == expected


def test_a_lower_stop_trains_only_if_nothing_was_measured_there(desk):
    [long] = desk.run(SPEC)
    assert desk.run(with_stop(48)) == [long] and desk.rounds == 6
    [short] = desk.run(with_stop(32))
    assert short != long and desk.rounds == 8
    assert desk.run(SPEC) == [long] and desk.rounds == 8


def test_other_evaluation_settings_replay_the_snapshots_and_keep_the_training(desk):
    [old] = desk.run(SPEC)
    [new] = desk.run(with_stop(96, explore=True))
    assert new != old and desk.rounds == 6
    for name, is_same in {"eval/reward/clock": True, "episode/task_return": True, "eval/task_return": False}.items():
        assert ([row.get(name) for row in new.rows()] == [row.get(name) for row in old.rows()]) == is_same
    [entry] = superseded(Shelf(desk.output), desk.experiment(with_stop(96, explore=True)))
    assert (entry.folder, entry.reason) == (old, "evaluation.explore has changed from false to true")
    assert desk.run(with_stop(112, explore=True)) == [new] and desk.rounds == 7


def test_a_trial_that_is_stopped_where_it_stands_is_evaluated_there(desk):
    [folder] = desk.run(SPEC, rounds=2)
    assert desk.run(with_stop(32)) == [folder] and desk.rounds == 2
    assert [("eval/task_return" in row, row["env_steps"]) for row in folder.rows()] == [(False, 16), (True, 32)]
    assert Snapshots(folder).steps() == [32]


def test_a_failed_extension_keeps_the_result_and_a_failed_last_checkpoint_gives_none(desk, monkeypatch):
    desk.run(with_stop(32))
    before = desk.finals(with_stop(32))
    desk.run(SPEC, rounds=2, ending="failed")
    assert desk.finals(with_stop(32)) == before != {} and desk.finals(SPEC) == {}
    [folder] = desk.run(SPEC, rounds=4, ending="failed")
    assert "eval/task_return" in folder.rows()[-1] and Checkpoints(folder).latest_step() == 32
    assert desk.finals(SPEC) == {}


def test_every_seed_starts_from_the_snapshot_that_start_from_means_now(desk):
    [source] = desk.run(with_stop(16), "pre")
    fine = with_stop(16) | {"start_from": {"run": str(source.root)}}
    desk.run(fine)
    desk.run(with_stop(48), "pre")
    fine |= {"seeds": 2}
    folder, _ = desk.run(fine)
    assert [clock for *_, clock in desk.finals(fine).values()] == [48 + 16] * 2

    own = Path(folder.root.path, "spec.yaml")
    assert yaml.safe_load(own.read_text())["start_from"]["run"] == f"../../pre/{source.root.name}"
    assert load_for(desk.output, [own], Options(check=False))[0].trials[0].recipe == folder.record()["recipe"]
    shutil.rmtree(source.root.path)
    assert len(desk.finals(fine)) == 2


def test_a_source_that_was_run_anew_sets_aside_what_started_from_it(desk):
    pre, fine = with_stop(16), with_stop(16) | {"start_from": {"spec": "pre.yaml"}}
    [source] = desk.run(pre, "pre")
    desk.run(fine)
    assert desk.finals(fine)
    Snapshots(source).save(
        16, {name: w + 1 for name, w in Snapshots(source).load()[1].items() if w.is_floating_point()}
    )
    assert not desk.finals(fine)


def test_a_budget_in_episodes_is_read_only_from_a_run_with_that_budget(desk):
    def spec(episodes):
        env, algorithm = {"id": "rl_service/CheckeredGrid-v0"}, {"name": "q_learning", "num_runs": 3}
        return {"env": env, "algorithm": algorithm, "stop": {"episodes": episodes}}

    [folder] = desk.run(spec(4))
    assert desk.run(spec(8)) == [folder]
    for episodes, expected in {4: 4, 6: None, 8: 8}.items():
        [result] = read_results(desk.output, desk.experiment(spec(episodes))).trials
        assert result.value("runs/episodes") == expected


def test_format_1_is_found_despite_comments_and_lost_values_and_is_then_upgraded(tmp_path):
    unpack(tmp_path)
    output, [record_file] = Location.of(tmp_path / "rl_results"), tmp_path.glob("rl_results/ppo/curious*/trial.json")
    # What format 1 wrote for the kwargs below.
    record = json.loads(record_file.read_text())
    record["settings"]["env"]["kwargs"] = {"top": None, "pay": {"0": 5}, "api_key": "in-the-clear"}
    record_file.write_text(json.dumps(record))

    def found(top=".inf"):
        options = Options(assignments=[f"env.kwargs={{top: {top}, pay: {{0: 5}}, api_key: in-the-clear}}"], check=False)
        [experiment] = load_for(output, [tmp_path / "ppo.yaml"], options)
        return read_results(output, experiment).trials[0]

    code = (tmp_path / "slope.py").read_text()
    (tmp_path / "slope.py").write_text(f"{code}\nEXTRA = 1\n")
    assert found().state == "waiting"
    (tmp_path / "slope.py").write_text(f"# A comment.\n{code}")
    result = found()
    assert (result.state, result.folder.root.path) == ("finished", str(record_file.parent))
    assert found("7").state == "waiting"

    result.folder.upgrade(result.trial)
    assert (result.folder.record()["format"], result.folder.record()["uid"]) == (2, record["uid"])
    assert (found().state, found("-.inf").state) == ("finished", "waiting")
    assert result.folder.trial().settings.env.kwargs["pay"] == {0: 5}
    assert "in-the-clear" not in record_file.read_text() + record_file.with_name("spec.yaml").read_text()


def test_format_1_gives_no_earlier_value_if_it_was_evaluated_in_two_ways(tmp_path):
    unpack(tmp_path)
    output, [file] = Location.of(tmp_path / "rl_results"), tmp_path.glob("rl_results/sac/*/trial.json")

    def states():
        options = [Options(assignments=[f"stop.env_steps={stop}"], check=False) for stop in (512, 1024)]
        return [read_results(output, load_for(output, [tmp_path / "sac.yaml"], o)[0]).trials[0].state for o in options]

    assert states() == ["finished", "finished"]
    file.write_text(file.read_text().replace('"explore": false', '"explore": true'))
    assert states() == ["waiting", "finished"]


def test_evaluate_starts_from_freshly_imported_code_each_time(desk):
    desk.edit("rates.py", "import itertools\nclass Pay:\n    n = itertools.count()\n")
    desk.edit("mine.py", PLUGIN.replace("import PAY", "import Pay").replace("PAY", "next(Pay.n)"))
    [folder] = desk.run(with_stop(16))
    first, second = (rl_service.evaluate(folder.root.path)["task_return"].tolist() for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("AWS Error UNKNOWN (HTTP status 503) during HeadObject operation: No response body.", True),
        ("AWS Error INTERNAL_FAILURE during PutObject operation", True),
        ("AWS Error REQUEST_TIMEOUT during UploadPart operation", True),
        ("google::cloud::Status(UNAVAILABLE: Retry policy exhausted", True),
        ("AWS Error ACCESS_DENIED during PutObject operation", False),
        ("AWS Error UNKNOWN (HTTP status 400) during HeadObject operation", False),
        ("[Errno 28] No space left on device", False),
    ],
)
def test_an_outage_of_the_bucket_is_waited_out_and_a_refusal_is_not(message, expected):
    assert is_transient(OSError(message)) == expected


def test_evaluating_anew_twice_at_a_lower_stop_trains_nothing_and_keeps_the_map(desk):
    spec = SPEC | {"env": {"id": "CartPole-v1"}, "rewards": {"task": {}}}
    [first] = desk.run(with_stop(48, spec))
    visits = first.arrays()["cells"]["visits"]
    desk.run(spec)
    for episodes in (3, 4):
        [anew] = desk.run(with_stop(48, spec, episodes=episodes))
        assert desk.rounds == 6 and anew.arrays()["cells"]["visits"].tolist() == visits.tolist()
