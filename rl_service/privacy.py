"""Environment variables that Ray and MLflow read once, when they are imported."""

import os


def switch_off_telemetry() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # Under `uv run`, Ray would otherwise upload the working folder and reinstall it for each worker.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
