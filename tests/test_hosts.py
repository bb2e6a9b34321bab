"""Jobs that cross a network, between hosts with no folder in common."""

import time

import pytest
import torch

from rl_service.store.checkpoints import Checkpoints
from tests.hosts import Site, on_an_island
from tests.servers import submit

TRIAL = "ray::TrialTrainable"


def write_spec_with_a_package(lab, **sections):
    spec = lab.write_spec(env={"id": "mine.paced:Paced", "kwargs": {"desk": str(lab.desk)}}, **sections)
    (lab.work / "mine").mkdir()
    (lab.work / "mine/__init__.py").touch()
    (lab.work / "paced.py").move_into(lab.work / "mine")
    return spec


@pytest.mark.cluster
@on_an_island
def test_learners_on_two_hosts_train_on_an_env_from_a_package(lab):
    resources = {"num_env_runners": 2, "num_envs_per_env_runner": 1, "num_learners": 2, "num_cpus_per_learner": 0.6}
    resources |= dict.fromkeys(("num_cpus_for_main_process", "num_cpus_per_env_runner"), 0.125)
    spec, site = write_spec_with_a_package(lab, rewards={"icm": {}}, resources=resources), Site(lab)
    assert not any(worker.see(lab.work).exists() for worker in site.workers)

    job = submit(lab, "tune", spec)
    job.wait_until(lab.checkpointed)
    learners = lab.titled("ray::_WrappedExecutable")
    assert [sum(map(worker.holds, learners)) for worker in site.workers] == [1, 1]
    site.let_go()
    job.finish()
    lab.assert_complete()
    one, other = (each["weights"] for each in Checkpoints(lab.folders()[0]).load_latest()["algorithm"]["learners"])
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.cluster
@on_an_island
def test_a_sweep_outlasts_a_partition_a_dead_worker_and_an_outage_of_mlflow(lab):
    spec, site = write_spec_with_a_package(lab, seeds=2), Site(lab)
    job = submit(lab, "tune", spec)

    def both_go_on():
        reached = {str(folder.root): Checkpoints(folder).latest_step() for folder in lab.folders()}
        job.wait_until(lambda: all(Checkpoints(f).latest_step() > reached[str(f.root)] for f in lab.folders()))

    job.wait_until(lambda: lab.checkpointed(trials=2))
    assert [sum(map(worker.holds, lab.titled(TRIAL))) for worker in site.workers] == [1, 1]
    cut_off, doomed = site.workers

    cut_off.unplug()
    time.sleep(30)
    cut_off.plug_in()
    # Ray sometimes gives a node up after so long. Its host then joins anew, as a service manager would have it.
    site.join(cut_off)
    both_go_on()

    site.mlflow.unplug()
    time.sleep(10)
    both_go_on()
    site.mlflow.plug_in()

    doomed.lose_power()
    site.let_go()
    assert "after: its process or node was lost" in job.finish()
    lab.assert_complete(trials=2)
