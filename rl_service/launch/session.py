"""Joins a Ray cluster, or starts an embedded one that stays on loopback."""

import logging
import os
import secrets
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from rl_service.errors import InputError
from rl_service.ray_internals import head_without_api_server


def cluster_address(given: str | None) -> str | None:
    """None stands for an embedded Ray."""
    address = given or os.environ.get("RAY_ADDRESS")
    if address and address.startswith(("http://", "https://")):
        arguments = [a for a in sys.argv[1:] if a not in ("--address", address, f"--address={address}")]
        command = f"ray job submit --address {address} --working-dir . -- rl-service {shlex.join(arguments)}"
        raise InputError(f"an http address takes jobs. Run:\n  {command}")
    return None if address in (None, "", "local") else address


def prepare_environment(embedded: bool) -> None:
    """Must come before Ray is imported."""
    if embedded:
        # Despite its name, this is what keeps Ray's services on 127.0.0.1 under Linux.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # The folders are the record, and signals are ours to handle.
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
    os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
    os.environ["TUNE_DISABLE_STRICT_METRIC_CHECKING"] = "1"
    os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "1000000"
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")


@contextmanager
def ray_session(address: str | None, num_cpus: int | None) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    quiet = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    if address:
        try:
            ray.init(address=address, **quiet)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()
        return
    # Ray's sockets live here, and the path of a socket may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="rls-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        others = set(psutil.Process().children(recursive=True))
        try:
            with head_without_api_server():
                ray.init("local", num_cpus=num_cpus, include_dashboard=False, _temp_dir=scratch, **quiet)
            yield
        finally:
            ours = set(psutil.Process().children(recursive=True)) - others
            ray.shutdown()
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
