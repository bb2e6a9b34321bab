"""Environment variables that libraries read once, when they are imported."""

import os


def switch_off_telemetry() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # The libraries that plug-ins bring, such as Hugging Face's, go by this.
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # Under `uv run`, Ray would otherwise upload the working folder and reinstall it for each worker.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
