"""Every import of a private part of Ray. tests/test_ray_internals.py and tests/test_rllib.py exercise them."""

import functools
import os
import pickle
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import psutil

UPLOADS_FOLDER = "runtime_resources"
"""Where each node unpacks a job's working folder."""
RENAMED = {
    "_env_to_module_connector": "env_to_module_connector",
    "_module_to_env_connector": "module_to_env_connector",
    "_learner_connector": "learner_connector",
    "_learner_class": "learner_class",
    "_model_config": "model_config",
    "_rl_module_spec": "rl_module_spec",
}
"""Attributes of a config, with the names by which users set them."""


class WithoutLogFolder:
    """For an Algorithm. Outside Tune's control, each would leave an empty folder in ~/ray_results."""

    def _setup_logdir(self) -> None:
        self._logdir = None


class WithoutDDP:
    """For a TorchLearner that averages its own gradients, in one flat buffer."""

    def _make_modules_ddp_if_necessary(self) -> None:
        pass


@contextmanager
def bare_head() -> Iterator[None]:
    """Around `ray.init`. Leaves out the daemons that an embedded Ray has no use for.

    The API server asks cloud metadata addresses who it is, even with usage statistics and dashboard off.
    """
    from ray._private.node import Node

    daemons: dict[str, Any] = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with mock.patch.multiple(Node, **daemons):
        yield


@contextmanager
def sheltered_daemons() -> Iterator[None]:
    """Around `ray.init`. A signal to our process group, or SIGTERM to every process, must not end Ray before us.

    Ray's daemons get a session of their own, and inherit a mask that holds SIGTERM back.
    """
    from ray._private import services

    class Sheltered(services.ConsolePopen):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, start_new_session=True)

        def terminate(self) -> None:
            self.kill()

    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        with mock.patch.object(services, "ConsolePopen", Sheltered):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def outlast_sigterm() -> None:
    """In a worker of sheltered daemons. It still waits for the driver, but what an env starts can be terminated."""
    is_worker = "RAY_RAYLET_PID" in os.environ and threading.current_thread() is threading.main_thread()
    if is_worker and signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, ()):
        signal.signal(signal.SIGTERM, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


@contextmanager
def clean_init() -> Iterator[None]:
    """Around `ray.init`, which would take SIGTERM and `breakpoint()` for itself, and keep an earlier token."""
    from ray._private import utils
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    with mock.patch.object(utils, "set_sigterm_handler", lambda handler: None):
        debugger = os.environ.get("PYTHONBREAKPOINT", "")
        yield
        os.environ["PYTHONBREAKPOINT"] = debugger
    # Ray's C++ has put a crash handler in front of Python's, which Python does not know.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray reads the variable for this when it is imported, which a caller may have done long before."""
    from ray._private import ray_constants

    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def container_limits() -> tuple[float | None, int]:
    """The CPUs that this process's control group allows, if it limits them, and the bytes of memory that it has."""
    from ray._common.utils import get_system_memory
    from ray._private.utils import _get_docker_cpus

    return _get_docker_cpus(), get_system_memory()


@contextmanager
def learners_meeting(in_a_file: bool) -> Iterator[None]:
    """On one machine they need no port. torch's usual meeting point listens on every interface, with no password."""
    from ray.train.torch import config

    # torch deletes the file when the last Learner leaves.
    place = {"init_method": f"file://{tempfile.gettempdir()}/rl-service-{uuid.uuid4().hex}"} if in_a_file else {}
    join = functools.update_wrapper(functools.partial(_join_process_group, place), _join_process_group)
    find_address = _unused_address if in_a_file else config.get_address_and_port
    with mock.patch.multiple(config, _setup_torch_process_group=join, get_address_and_port=find_address):
        yield


def _unused_address() -> tuple[str, int]:
    return "127.0.0.1", 0


def _join_process_group(place: dict[str, str], **options: Any) -> None:
    from ray.train.torch.config import _setup_torch_process_group
    from ray.util import get_node_ip_address

    # Gloo would listen at what the host's name resolves to, which on Debian and Ubuntu is a loopback address.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == get_node_ip_address() for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    _setup_torch_process_group(**options | place)


def last_error(trial: Any) -> BaseException | None:
    """Of a Tune trial. Its own getters read a copy that Tune makes only now and then."""
    if not (file := trial.pickled_error_file):
        return None
    with open(file, "rb") as stream:
        return pickle.load(stream)


def is_submitted_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def custom_connector_builders(config: Any) -> tuple[Any, Any]:
    """What a user gave as `env_to_module_connector` and as `learner_connector`. RLlib has no getter."""
    return config._env_to_module_connector, config._learner_connector


class AlgorithmHooks:
    """For an Algorithm that syncs its own runners, and evaluates in its own process."""

    _iteration: int

    def finish_setup(self) -> None:
        """Runs at the end of RLlib's set-up, but before the user's `on_algorithm_init`."""

    def _set_up_metrics(self) -> None:
        super()._set_up_metrics()  # type: ignore[misc]
        self.finish_setup()

    def set_up_without_runners(self) -> None:
        self._set_up_metrics()

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return False

    def set_iteration(self, iteration: int) -> None:
        self._iteration = iteration

    def announce_restarts(self: Any, indices: list[int]) -> None:
        self._make_on_env_runners_recreated_callbacks(
            config=self.config, env_runner_group=self.env_runner_group, restored_env_runner_indices=indices
        )


def leave_syncing_to_us(config: Any) -> None:
    config._dont_auto_sync_env_runner_states = True


def has_connector(config: Any) -> bool:
    return config._env_to_module_connector is not None
