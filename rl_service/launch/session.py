"""Joins a Ray cluster, or starts an embedded one that stays on loopback and leaves nothing behind."""

import gc
import logging
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import psutil

from rl_service import ray_internals
from rl_service.credentials import redact
from rl_service.errors import InputError

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
# The second read ends when this process does, even by SIGKILL. Ray then follows in a moment, but for its agents,
# which would wait a minute.
_SWEEPER = 'read -r agents; read -r done || { kill -9 $agents; sleep 3; }; rm -rf "$1"'
_EXIT_PATIENCE_S = 10


def cluster_address(given: str | None) -> str | None:
    """None stands for an embedded Ray."""
    address = given or os.environ.get("RAY_ADDRESS")
    if sys.platform == "win32":
        raise InputError("training needs Linux or macOS. On Windows, run it under WSL.")
    if address and address.startswith(("http://", "https://", "ray://")):
        arguments = [a for a in sys.argv[1:] if a not in ("--address", address, f"--address={address}")]
        command = f"ray job submit --address {address} --working-dir . -- rl-service {shlex.join(arguments)}"
        raise InputError(redact(f"an http or ray:// address takes jobs. Run:\n  {command}"))
    return None if address in (None, "", "local") else address


def set_environment(variables: dict[str, str]) -> ExitStack:
    """Takes effect at once. Closing the result, as `with` does, undoes it."""
    undo = ExitStack()
    for name, value in variables.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value
    return undo


def prepare_environment(embedded: bool) -> ExitStack:
    """What Ray and the processes that it starts read from the environment."""
    defaults = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
    if embedded:
        defaults["GLOO_SOCKET_IFNAME"] = defaults["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        # Ray would otherwise write one into HOME.
        defaults["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        # Tune starts workers of its own kind, so spare ones would only slow the start.
        defaults["RAY_prestart_worker_first_driver"] = defaults["RAY_enable_worker_prestart"] = "0"
        defaults["RAY_enable_metrics_collection"] = "0"
    else:
        # After a break in the network, a call whose answer was lost hangs until the next ping: 5 minutes by default.
        # Ray's servers refuse more than one ping a minute.
        defaults["RAY_grpc_client_keepalive_time_ms"] = "61000"
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    # Despite its name, this is what keeps Ray's services on 127.0.0.1 under Linux.
    return set_environment(variables | ({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if embedded else {}))


@contextmanager
def ray_session(address: str | None, num_cpus: int | None) -> Iterator[None]:
    """Sessions may follow one another. Inside another, or the caller's own `ray.init`, that Ray is used."""
    # First, so that Ray does not take this session's environment for its lasting defaults.
    import ray

    if ray.is_initialized():
        yield
        return
    with prepare_environment(embedded=not address), _joined(address) if address else _embedded(num_cpus):
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    try:
        try:
            with ray_internals.clean_init():
                ray.init(address=address, **_QUIET)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            cause = " ".join(str(error).split())
            raise InputError(redact(f"cannot join the Ray cluster at {address}: {cause:.300}")) from error
        yield
    finally:
        _shut_down()


@contextmanager
def _embedded(num_cpus: int | None) -> Iterator[None]:
    import ray

    with _scratch_folder() as (scratch, sweeper), ray_internals.on_loopback():
        earlier, daemons = set(psutil.Process().children()), set()
        try:
            # Workers are killed rather than asked to leave, so their temporary files must go where Ray's do.
            with (
                set_environment({"TMPDIR": scratch}),
                ray_internals.sheltered_daemons(),
                ray_internals.clean_init(),
                ray_internals.bare_head(),
            ):
                ray.init("local", num_cpus=num_cpus, include_dashboard=False, _temp_dir=scratch, **_QUIET)
            daemons = set(psutil.Process().children()) - earlier
            # No worker has started yet, so the daemons' children are the agents, which live as long as Ray does.
            print(*(agent.pid for agent in _with_descendants(daemons) - daemons), file=sweeper, flush=True)
            yield
        finally:
            ours = _with_descendants(daemons or set(psutil.Process().children()) - earlier)
            _shut_down()
            _kill(ours)


def _shut_down() -> None:
    """Ray exits the process if any thread lets go of one of its objects while it shuts down.

    Tune leaves such objects in reference cycles, and any busy thread, such as MLflow's, may start the collector.
    """
    import ray

    gc.collect()
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        ray.shutdown()


@contextmanager
def _scratch_folder() -> Iterator[tuple[str, IO[str] | None]]:
    # The driver's own temporary files must not follow TMPDIR into a folder that is about to go.
    tempfile.gettempdir()
    # Ray's sockets live here, and the path of a socket may have only about 100 bytes.
    folder = tempfile.mkdtemp(prefix="rls-", dir="/tmp")
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = ["/bin/sh", "-c", _SWEEPER, "sweeper", folder]
    sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True, **silent)
    try:
        yield folder, sweeper.stdin
    finally:
        sweeper.communicate("\n\n")


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return found


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + _EXIT_PATIENCE_S
    for process in processes:
        # Not `wait`, which hangs on a zombie in a container that has no init process.
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
