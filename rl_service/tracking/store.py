"""Which MLflow store to use, and a client for it."""

import logging
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from rl_service.errors import InputError
from rl_service.store.location import Location, redact

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Tracking:
    uri: str
    output: Location

    @classmethod
    def resolve(cls, given: str | None, output: Location) -> "Tracking":
        uri = given or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            if not output.is_local:
                raise InputError(f"the output {output} is no local folder, so give --tracking-uri")
            return cls(f"sqlite:///{quote(output.path)}/mlflow.db", output)
        if uri.startswith("sqlite:///"):
            uri = f"sqlite:///{os.path.abspath(uri.removeprefix('sqlite:///'))}"
        elif not uri.startswith((*_DATABASES, "http://", "https://", "databricks")):
            raise InputError(f"the tracking URI {redact(uri)} should start with http://, sqlite:/// or postgresql://")
        return cls(uri, output)

    def __str__(self) -> str:
        return redact(self.uri)

    @property
    def is_server(self) -> bool:
        return not self.uri.startswith(_DATABASES)

    def client(self) -> Any:
        # By default a dead server holds each call for minutes. The mirror retries by itself.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        if not self.is_server:
            # Where a new database keeps its Default experiment. Otherwise ./mlruns appears.
            os.environ.setdefault("_MLFLOW_SERVER_ARTIFACT_ROOT", str(self.output / "mlflow_artifacts"))
        from mlflow import MlflowClient

        for name in ("alembic", "mlflow", "mlflow.store.db.utils"):
            logging.getLogger(name).setLevel(logging.ERROR)
        return MlflowClient(self.uri)

    def experiment_id(self, client: Any, name: str, description: str) -> str:
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A server decides for itself where artifacts go.
            artifacts = None if self.is_server else str(self.output / "mlflow_artifacts")
            identifier = client.create_experiment(name, artifact_location=artifacts)
        else:
            identifier = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(identifier)
        # Without the kind, the dashboard opens on its pages for language models.
        client.set_experiment_tag(identifier, "mlflow.experimentKind", "custom_model_development")
        if description:
            client.set_experiment_tag(identifier, "mlflow.note.content", description[:5000])
        return identifier
