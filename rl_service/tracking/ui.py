"""Serves the MLflow dashboard on loopback."""

import os
import socket
import sys
from typing import NoReturn

from rl_service.errors import InputError
from rl_service.tracking.store import Tracking

HOST = "127.0.0.1"
# Left to itself, MLflow opens on its pages for language models.
_FIRST_PAGE = "#/experiments?workflowType=machine_learning"


def serve(tracking: Tracking, port: int) -> NoReturn:
    if tracking.is_server:
        raise InputError(f"{tracking} already serves the dashboard. Open it in a browser.")
    if tracking.sqlite_file and not os.path.exists(tracking.sqlite_file):
        raise InputError(f"there are no results at {tracking}. Run `rl-service tune`, or give --output.")
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} cannot be used: {error}. Choose another with --port.") from error
    print(f"The dashboard is at http://{HOST}:{port}/{_FIRST_PAGE}\nPress Ctrl-C to stop it.", flush=True)
    # The URI goes by the environment, where other users cannot read its password.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = ["server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    arguments += ["--default-artifact-root", tracking.artifact_root]
    arguments += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", *arguments], os.environ | settings)
