"""What MLflow's client cannot do to a database: create one safely, follow artifacts that have moved, and erase runs."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from rl_service.credentials import redact
from rl_service.errors import InputError

ARTIFACTS = "mlflow_artifacts"
# Each table that holds absolute paths, with its key and that column.
_PATHS = (("experiments", "experiment_id", "artifact_location"), ("runs", "run_uuid", "artifact_uri"))


def check_driver(uri: str) -> None:
    import sqlalchemy

    try:
        sqlalchemy.make_url(uri).get_dialect().import_dbapi()
    except ImportError as error:
        raise InputError(f"{redact(uri)} needs the Python module {error.name}. Install it with pip.") from None
    except sqlalchemy.exc.ArgumentError, ValueError:
        raise InputError(f"{redact(uri)} is no database URI. One looks like postgresql://user@host/name.") from None


def create_sqlite(file: str) -> None:
    """MLflow takes seconds to lay out a new database, and one that was cut off half way never opens again."""
    from mlflow import MlflowClient

    os.makedirs(os.path.dirname(file), exist_ok=True)
    partial = f"{os.path.dirname(file)}/.partial-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as scratch:
        MlflowClient(f"sqlite:///{quote(scratch)}/mlflow.db")
        shutil.copyfile(f"{scratch}/mlflow.db", partial)
    try:
        # Unlike a rename, this never replaces the database of a launch that was quicker.
        os.link(partial, file)
    except OSError:
        if not os.path.exists(file):
            os.rename(partial, file)
    with suppress(FileNotFoundError):
        os.remove(partial)


def move_artifacts(uri: str, root: str, belongs: Callable[[str, str], bool]) -> None:
    """Points the local artifact paths of a database into `root`, where `belongs(old path, new path)`."""
    import sqlalchemy

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA busy_timeout = 20000")
        for table, key, column in _PATHS:
            for identifier, old in connection.exec_driver_sql(f"SELECT {key}, {column} FROM {table}").all():
                _, found, rest = (old or "").rpartition(f"/{ARTIFACTS}")
                if found and old.startswith("/") and old != root + rest and belongs(old, root + rest):
                    update = sqlalchemy.text(f"UPDATE {table} SET {column} = :path WHERE {key} = :identifier")
                    connection.execute(update, {"path": root + rest, "identifier": identifier})


def erase_run(client: Any, run_id: str) -> None:
    """The public way, `mlflow gc`, would also erase every experiment that someone has put in the bin."""
    client._tracking_client.store._hard_delete_run(run_id)
