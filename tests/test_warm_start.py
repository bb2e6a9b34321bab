"""Trials that start from another's weights."""

import pytest
import torch

from rl_service.errors import InputError
from rl_service.launch.job import Job
from rl_service.launch.warm_start import WarmStarts
from rl_service.spec.load import Options, load_experiments
from rl_service.store.checkpoints import Snapshots
from rl_service.store.location import Location
from rl_service.store.output import trial_folders
from rl_service.trial.training import Training
from tests.helpers import write_spec
from tests.recorded import train

EVERY_REWARD = {"task": {}, "smirl": {"density": "vae"}, "icm": {}, "rnd": {}, "count": {}, "diayn": {"num_skills": 3}}
BRIEF = {"stop": {"env_steps": 1}, "evaluation": {"video": False}}


def spec_of(name, rewards=EVERY_REWARD, env=None):
    env = env or ("toys.py:Matching" if name == "sac" else "toys.py:Toy")
    return BRIEF | {"env": {"id": env}, "algorithm": {"name": name, "hiddens": [8]}, "rewards": rewards}


def job_of(folder, spec):
    [experiment] = load_experiments([write_spec(folder, spec, "next")], Options(smoke=True))
    output = Location.of(folder / "rl_results")
    [(trial, home)] = trial_folders(output, experiment)
    return Job(experiment, trial, home), output


def first_weights(folder, spec):
    job, output = job_of(folder, spec)
    starts = WarmStarts([job], output)
    job.folder.create(job.trial)
    assert starts.hand_over(job)
    training = Training(job.trial, job.folder)
    try:
        training.restore()
        return training.algorithm.get_weights()
    finally:
        training.close()


@pytest.mark.parametrize("name", ["ppo", "trpo", "dqn", "fhq", "sac"])
def test_a_trial_starts_from_exactly_the_runs_weights(ray_cluster, tmp_path, name):
    source = train(tmp_path, **spec_of(name))
    weights = first_weights(tmp_path, spec_of(name) | {"start_from": {"run": str(source.root)}, "seeds": [7]})
    learned = {key: value for key, value in Snapshots(source).load()[1].items() if "mixer" not in key}
    torch.testing.assert_close({key: weights[key] for key in learned}, learned, rtol=0, atol=0)


def test_critics_can_start_afresh(ray_cluster, tmp_path):
    old = Snapshots(train(tmp_path, **spec_of("sac"))).load()[1]
    new = first_weights(tmp_path, spec_of("sac") | {"start_from": {"spec": "spec", "critics": False}})
    changed = {key.split(".")[0] for key in old if not torch.equal(old[key], new[key]) and "mixer" not in key}
    assert changed == {"critic", "target"}


@pytest.mark.parametrize(
    ("name", "setting", "weight", "value"),
    [
        ("ppo", {"initial_log_std": -2}, "distribution.log_std", -2),
        ("sac", {"initial_alpha": 0.5}, "log_alpha", -0.6931),
        ("sac", {"initial_alpha": 1}, "log_alpha", 0),
    ],
)
def test_initial_noise_that_is_set_replaces_the_sources(ray_cluster, tmp_path, name, setting, weight, value):
    spec = spec_of(name, {"task": {}}, "toys.py:Matching")
    old = Snapshots(train(tmp_path, **spec)).load()[1]
    new = first_weights(tmp_path, spec | {"algorithm": spec["algorithm"] | setting, "start_from": {"spec": "spec"}})
    assert {key for key in old if not torch.equal(old[key], new[key]) and "mixer" not in key} == {weight}
    assert new[weight].mean().item() == pytest.approx(value, abs=1e-4)


def test_a_critic_is_not_carried_into_other_units(ray_cluster, tmp_path):
    raw = spec_of("ppo", {"task": {}})
    raw["algorithm"] |= {"normalize_values": False}
    old = Snapshots(train(tmp_path, **raw)).load()[1]
    with pytest.raises(InputError, match=r"normalize_values, or set start_from\.critics to false"):
        first_weights(tmp_path, spec_of("ppo", {"task": {}}) | {"start_from": {"spec": "spec"}})
    new = first_weights(tmp_path, spec_of("ppo", {"task": {}}) | {"start_from": {"spec": "spec", "critics": False}})
    assert {key.split(".")[0] for key in old if not torch.equal(old[key], new[key]) and "mixer" not in key} == {
        "critic"
    }


def test_the_best_skill_is_the_one_with_the_highest_task_return(ray_cluster, tmp_path):
    skills = {"num_skills": 8, "hiddens": [8]}
    source = train(tmp_path, **spec_of("sac", {"diayn": skills}, "rl_service/Navigation-v0"))
    rewards = {"task": {}, "diayn": skills | {"weight": 0, "skill": "best"}}
    spec = spec_of("sac", rewards, "rl_service/Navigation-v0") | {"start_from": {"spec": "spec.yaml"}}
    best = first_weights(tmp_path, spec)["rewards.members.reward_diayn.best_skill"]
    assert best == source.arrays()["skill_returns"]["y"][-1].argmax()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start_from": {"run": "abc"}}, "'abc' is no trial's folder"),
        ({"env": {"id": "CartPole-v1"}}, "the spaces do not match"),
        ({"algorithm": {"name": "dqn", "hiddens": [9]}}, "the networks differ"),
        ({"seeds": [4]}, "spec.yaml has no trial with seed 4"),
    ],
)
def test_a_source_that_is_missing_or_does_not_fit_is_refused(tmp_path, changes, message):
    spec = spec_of("dqn", {"task": {}})
    source = write_spec(tmp_path, spec)
    [experiment] = load_experiments([source], Options(smoke=True))
    output = Location.of(tmp_path / "rl_results")
    with pytest.raises(InputError, match=message):
        job, _ = job_of(tmp_path, spec | {"start_from": {"spec": "spec.yaml"}} | changes)
        WarmStarts([Job(experiment, *trial_folders(output, experiment)[0]), job], output)


def test_a_source_that_has_not_run_is_refused(tmp_path):
    write_spec(tmp_path, spec_of("dqn"))
    job, output = job_of(tmp_path, spec_of("dqn") | {"start_from": {"spec": "spec.yaml"}})
    with pytest.raises(InputError, match=r"has not finished .* Name that spec too"):
        WarmStarts([job], output)


@pytest.mark.slow
def test_specs_run_in_the_order_of_their_sources(cli, tmp_path):
    write_spec(tmp_path, spec_of("dqn", {"task": {}}), "first")
    write_spec(tmp_path, spec_of("dqn", {"task": {}}) | {"start_from": {"spec": "first.yaml"}}, "second")
    printed = cli("tune", "second.yaml", "first.yaml", "--smoke").stdout
    assert "[1/2] first: default/seed=0 finished" in printed and "[2/2] second: default/seed=0 finished" in printed
    [start], [end] = (
        list(tmp_path.glob(f"rl_results/{path}/*.pt")) for path in ("second*/*/start", "first*/*/snapshots")
    )
    torch.testing.assert_close(*(torch.load(file)["weights"]["q.layers.layers.0.weight"] for file in (start, end)))
