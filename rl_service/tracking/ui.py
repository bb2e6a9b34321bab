"""Serves the MLflow dashboard on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from rl_service.errors import InputError
from rl_service.store.lease import live_experiments
from rl_service.tracking.store import Tracking, brief, runs_page
from rl_service.tracking.survey import last_change, mirror_experiment, stored_trials

HOST = "127.0.0.1"
# From the start of `tune` to its first sign in the output, on a busy machine.
_WAIT_FOR_TUNE_S = 30
_WATCH_S = 5


def serve(tracking: Tracking, port: int) -> int:
    """Returns the exit code."""
    if tracking.is_server:
        raise InputError(f"{tracking} already serves the dashboard. Open {runs_page(str(tracking), None)}")
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} cannot be used: {error}. Choose another with --port.") from error
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _wait_for_results(tracking)
    with _writable(tracking) as (tracking, client), _server(tracking, port) as server:
        live, first_page = live_experiments(tracking.output), _catch_up(tracking, client)
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            address = runs_page(f"http://{HOST}:{port}", first_page)
            print(f"The dashboard is at {address}\nPress Ctrl-C to stop it.", flush=True)
        while server.poll() is None:
            time.sleep(_WATCH_S)
            before, live = live, live_experiments(tracking.output)
            # A launch that was killed has left its runs as RUNNING.
            for name in before - live:
                if folders := stored_trials(tracking.output).get(name):
                    mirror_experiment(tracking, client, name, folders)
        return server.returncode


def _wait_for_results(tracking: Tracking) -> None:
    def has_results() -> bool:
        has_database = not tracking.sqlite_file or os.path.exists(tracking.sqlite_file)
        return bool(has_database or live_experiments(tracking.output) or stored_trials(tracking.output))

    if not has_results():
        print(f"Waiting up to {_WAIT_FOR_TUNE_S} s for `rl-service tune` to start in {tracking.output}.", flush=True)
    deadline = time.monotonic() + _WAIT_FOR_TUNE_S
    while not has_results():
        if time.monotonic() > deadline:
            raise InputError(f"there are no results at {tracking}. Run `rl-service tune`, or give --output.")
        time.sleep(0.5)


@contextmanager
def _writable(tracking: Tracking) -> Iterator[tuple[Tracking, Any]]:
    """A store and its client. A read-only database is served from a copy, whose artifact paths can be put right."""
    file = tracking.sqlite_file
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if file and os.path.exists(file) and not all(os.access(p, os.W_OK) for p in (file, os.path.dirname(file))):
                copy = shutil.copyfile(file, f"{scratch}/mlflow.db")
                tracking = Tracking(f"sqlite:///{quote(copy)}", tracking.output, copied_from=file)
            client = tracking.client()
        except Exception as error:
            raise InputError(f"{tracking} cannot be opened ({brief(error)})") from None
        yield tracking, client


def _catch_up(tracking: Tracking, client: Any) -> str | None:
    """Returns the id of the experiment to open: one that is being launched, or else the latest."""
    stored = stored_trials(tracking.output)
    for name, folders in stored.items():
        mirror_experiment(tracking, client, name, folders)
    if live := live_experiments(tracking.output):
        with tracking.lock():
            return tracking.experiment_id(client, min(live))
    shown = {experiment.name: experiment.experiment_id for experiment in client.search_experiments()}
    latest = max(stored.keys() & shown, default=None, key=lambda name: last_change(stored[name]))
    return shown[latest] if latest else None


@contextmanager
def _server(tracking: Tracking, port: int) -> Iterator[subprocess.Popen[bytes]]:
    # The URI goes by the environment, where other users cannot read its password.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = ["server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    arguments += ["--default-artifact-root", tracking.artifact_root, "--uvicorn-opts", "--log-level warning"]
    with subprocess.Popen([sys.executable, "-m", "mlflow", *arguments], env=os.environ | settings) as server:
        try:
            yield server
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False
