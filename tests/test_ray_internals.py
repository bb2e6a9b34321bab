"""What rl_service/ray_internals.py assumes of Ray's private parts. These fail first when Ray is upgraded."""

import functools
import os

import psutil
import pytest
from ray._private import ray_constants, services, utils
from ray.rllib.algorithms.ppo import PPOConfig

from rl_service import ray_internals
from rl_service.launch.fit import this_machine
from tests.helpers import trained, trial_of


def daemons():
    return {" ".join(process.cmdline()): process for process in psutil.Process().children()}


def test_an_embedded_ray_has_no_api_server_and_no_monitors(ray_cluster):
    commands = "\n".join(daemons())
    assert "gcs_server" in commands and "dashboard.py" not in commands and "monitor.py" not in commands


def test_a_signal_to_our_group_does_not_reach_rays_daemons(ray_cluster):
    groups = [os.getpgid(process.pid) for command, process in daemons().items() if "/gcs_server " in command]
    assert groups and os.getpgrp() not in groups


def test_an_algorithm_leaves_no_folder(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    with trained(trial_of("toys.py:Toy", "random"), 1):
        assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_learners_keep_plain_modules_and_listen_only_on_loopback(ray_cluster):
    def look(learner):
        sockets = [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]
        return type(learner.module["default_policy"]).__name__, {ip.removeprefix("::ffff:") for ip in sockets}

    trial = trial_of("toys.py:Toy", "ppo", num_learners=2, num_cpus_per_learner=0.5)
    with ray_internals.learners_meeting(in_a_file=True), trained(trial) as run:
        assert run.call_learners(look) == [("ActorCritic", {"127.0.0.1"})] * 2


def test_a_containers_limits_size_the_machine(monkeypatch, tmp_path):
    assert 0 < ray_internals.container_limits()[1] <= psutil.virtual_memory().total
    (limit := tmp_path / "cpu.max").write_text("150000 100000")
    absent = {"cpu_quota_file_name": str(tmp_path / "absent"), "cpu_max_file_name": str(limit)}
    monkeypatch.setattr(utils, "_get_docker_cpus", functools.partial(utils._get_docker_cpus, **absent))
    assert (this_machine(None).cpus, this_machine(4).cpus) == (1, 4)


def test_the_node_address_is_loopback_when_asked():
    with ray_internals.on_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_sigterm_is_left_alone_only_during_init():
    rays_own = utils.set_sigterm_handler
    with ray_internals.clean_init():
        assert utils.set_sigterm_handler is not rays_own
    assert utils.set_sigterm_handler is rays_own


def test_the_uploads_folder_has_the_name_that_we_look_for():
    assert ray_internals.UPLOADS_FOLDER == ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME


def test_a_users_connectors_are_found():
    config = PPOConfig().env_runners(env_to_module_connector=min).learners(learner_connector=max)
    assert ray_internals.custom_connector_builders(config) == (min, max)
