"""What rl_service/ray_internals.py assumes of Ray's private parts. These fail first when Ray is upgraded."""

import inspect

import pytest
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray.dashboard.modules.job import job_supervisor
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.train.torch import config as torch_config
from ray.tune import Trainable

from rl_service import ray_internals


@pytest.mark.parametrize(
    ("caller", "call"),
    [
        (Trainable.__init__, "self._setup_logdir()"),
        (TorchLearner.build, "self._make_modules_ddp_if_necessary()"),
        (Node.start_head_processes, "self.start_api_server("),
        (Node.start_head_processes, "self.start_monitor()"),
        (Node.start_ray_processes, "self.start_log_monitor()"),
        (services.start_ray_process, "ConsolePopen("),
        (Node._kill_process_impl, "process.terminate()"),
        (torch_config._TorchBackend.on_start, "_setup_torch_process_group,"),
        (torch_config._TorchBackend.on_start, "get_address_and_port"),
        (job_supervisor, "RAY_JOB_CONFIG_JSON_ENV_VAR"),
    ],
)
def test_ray_calls_what_we_replace(caller, call):
    assert call in inspect.getsource(caller)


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
