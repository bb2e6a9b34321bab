"""Real servers on loopback, started in a Lab so that they end with it."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

from cluster.local import LocalCluster
from rl_service.store.location import Location
from tests.lab import BIN, ROOT, wait_until

PASSWORD = "hunter2-of-the-lab"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def is_listening(port, address="127.0.0.1"):
    with suppress(OSError), socket.create_connection((address, port)):
        return True
    return False


@contextmanager
def local_cluster(lab, *options):
    """Through the script, as a user would. Afterwards, taking it down must leave no process of it."""
    script, folder, before = [sys.executable, ROOT / "cluster/local.py"], lab.root / "cluster", set(lab.processes())
    lab.spawn(*script, "up", folder, *options).finish()
    cluster = LocalCluster(folder)
    variables = cluster.state["environment"]
    lab.environment |= variables
    lab.output, lab.tracking_uri = Location.of(variables["RL_SERVICE_OUTPUT"]), variables["MLFLOW_TRACKING_URI"]
    try:
        yield cluster
    finally:
        lab.spawn(*script, "down", folder).finish()
    wait_until(lambda: set(lab.processes()) <= before, "the cluster's processes to end", 30)


def restart_mlflow(lab, cluster):
    with mock.patch.dict(os.environ, lab.environment):
        cluster.start_mlflow()
    wait_until(lambda: is_listening(cluster.state["ports"]["mlflow"]))


def submit(lab, *arguments, name=None, **options):
    naming = ["--submission-id", name] if name else []
    job = ["job", "submit", *naming, "--working-dir", ".", "--", "rl-service", *arguments]
    return lab.spawn(BIN / "ray", *job, **options)


@contextmanager
def postgresql(lab):
    """Yields its URI."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    programs, port = Path(found[-1]).parent, free_port()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.chown(folder, user)
        options = {"cwd": folder, "user": user}
        create = [programs / "initdb", "-D", "data", "-U", "lab", "-A", "scram-sha-256", "--pwfile", "password"]
        Path(folder, "password").write_text(PASSWORD)
        subprocess.run(create, check=True, capture_output=True, **options)
        server = lab.spawn(programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", **options)
        server.wait_until(lambda: "ready to accept" in server.text)
        try:
            yield f"postgresql://lab:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            server.process.terminate()


def bucket(lab, host=None):
    """Starts an S3-compatible server, and returns the URI of a folder in a new bucket, with credentials."""
    port, address = free_port(), host.address if host else "127.0.0.1"
    server = (host or lab).spawn(BIN / "moto_server", "--host", address, "--port", port)
    server.wait_until(lambda: is_listening(port, address))
    query = f"endpoint_override={address}:{port}&scheme=http&region=us-east-1"
    Location.of(f"s3://lab:{PASSWORD}@lab?{query}&allow_bucket_creation=true").filesystem.create_dir("lab")
    return f"s3://lab:{PASSWORD}@lab/results?{query}"
