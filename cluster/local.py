"""A Ray head, worker nodes and an MLflow server on this machine's loopback.

python cluster/local.py up FOLDER && . FOLDER/env.sh
python cluster/local.py down FOLDER
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

HOST = "127.0.0.1"
_PATIENCE_S = 300
_WORKER = Path(__file__).resolve().with_name("loopback_worker.py")
_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    # Despite its name, this is what keeps Ray's services on 127.0.0.1 under Linux.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_enable_metrics_collection": "0",
    # Ray's default of 3 s is too short for trials to write their checkpoints.
    "RAY_JOB_STOP_WAIT_TIME_S": "60",
}


class LocalCluster:
    """`cluster.json` holds each service's process, by id and start time, so that no other is ever stopped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.file = self.folder / "cluster.json"
        self.state = json.loads(self.file.read_text()) if self.file.exists() else {"services": {}}

    def up(self, workers: int, cpus: int, backend_store_uri: str | None) -> None:
        if any(map(self.process, self.state["services"])):
            raise SystemExit(f"a cluster is up in {self.folder} already. Take it down first.")
        self.folder.mkdir(parents=True, exist_ok=True)
        ports = dict(zip(("ray", "jobs", "client", "mlflow"), _free_ports(4), strict=True))
        # The path of a socket may have only about 100 bytes.
        self.state = {"services": {}, "ports": ports, "scratch": tempfile.mkdtemp(prefix="rls-", dir="/tmp")}
        self.state["backend"] = backend_store_uri or f"sqlite:///{self.folder}/mlflow.db"
        self.state["environment"] = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_API_SERVER_ADDRESS": f"http://{HOST}:{ports['jobs']}",
            "RL_SERVICE_OUTPUT": os.environ.get("RL_SERVICE_OUTPUT", str(self.folder / "results")),
            "MLFLOW_TRACKING_URI": f"http://{HOST}:{ports['mlflow']}",
        }
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in self.state["environment"].items()]
        _write_privately(self.folder / "env.sh", "".join(lines))
        try:
            self.start_mlflow()
            # With workers, the head runs no trials. Alone, it is the one node.
            self._start_head(0 if workers else cpus)
            for number in range(1, workers + 1):
                self._start_node(f"worker-{number}", cpus, [f"--address={HOST}:{ports['ray']}"])
            self._wait_until(lambda: self._get("mlflow", "/health"))
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        for name in reversed(list(self.state["services"])):
            self.stop(name)
        if "scratch" in self.state:
            shutil.rmtree(self.state["scratch"], ignore_errors=True)
        for file in (self.file, self.folder / "env.sh"):
            file.unlink(missing_ok=True)

    def process(self, name: str) -> psutil.Process | None:
        pid, started = self.state["services"][name]
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if _start_of(process) == started and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def stop(self, name: str) -> None:
        """Kills one service, with all that it started."""
        if process := self.process(name):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()

    def start_mlflow(self) -> None:
        options = ["--host", HOST, "--port", str(self.state["ports"]["mlflow"]), "--workers", "1"]
        options += ["--artifacts-destination", str(self.folder / "mlflow_artifacts")]
        # The URI goes by the environment, where other users cannot read its password.
        self._start("mlflow", ["-m", "mlflow", "server", *options], {"MLFLOW_BACKEND_STORE_URI": self.state["backend"]})

    def _start_head(self, cpus: int) -> None:
        # A head asks cloud metadata addresses who it is, unless its HOME has this file. Jobs inherit that HOME, so
        # it also has links to the user's settings and credentials.
        home = Path(self.state["scratch"], "home")
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().glob(".*"):
            (home / entry.name).symlink_to(entry)
        ports = self.state["ports"]
        options = ["--head", f"--port={ports['ray']}", f"--dashboard-host={HOST}", f"--dashboard-port={ports['jobs']}"]
        options += [f"--ray-client-server-port={ports['client']}"]
        self._start_node("head", cpus, options, {"HOME": str(home)})

    def _start_node(self, name: str, cpus: int, options: list[str], variables: dict[str, str] | None = None) -> None:
        any_ports = ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        # Nodes that shared a folder would delete each other's copies of a job's files.
        options = [*options, f"--temp-dir={self.state['scratch']}/{name}"]
        program = ["-m", "ray.scripts.scripts"] if name == "head" else [str(_WORKER)]
        command = [*program, "start", "--block", f"--num-cpus={cpus}", *any_ports, *options]
        # One at a time, so that `up` returns only once every node has joined.
        before = self._count_nodes()
        self._start(name, command, variables or {})
        self._wait_until(lambda: self._count_nodes() > before)

    def _start(self, name: str, arguments: list[str], variables: dict[str, str]) -> None:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = os.environ | _SETTINGS | self.state["environment"] | {"PATH": path} | variables
        with (self.folder / f"{name}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [sys.executable, *arguments]
            process = psutil.Popen(command, cwd=self.folder, env=environment, start_new_session=True, **streams)
        self.state["services"][name] = [process.pid, _start_of(process)]
        _write_privately(self.file, json.dumps(self.state))

    def _count_nodes(self) -> int:
        answer = self._get("jobs", "/api/v0/nodes")
        return json.loads(answer)["data"]["result"]["total"] if answer else 0

    def _get(self, service: str, path: str) -> bytes:
        token = {"Authorization": f"Bearer {self.state['environment']['RAY_AUTH_TOKEN']}"} if service == "jobs" else {}
        request = Request(f"http://{HOST}:{self.state['ports'][service]}{path}", headers=token)
        with suppress(OSError), urlopen(request, timeout=10) as answer:
            return answer.read()
        return b""

    def _wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not is_ready():
            for name in self.state["services"]:
                if not self.process(name):
                    raise SystemExit(f"{name} has stopped. See {self.folder / name}.log")
            if time.monotonic() > deadline:
                raise SystemExit(f"the cluster was not up in {_PATIENCE_S} s. See the logs in {self.folder}")
            time.sleep(0.5)


def _start_of(process: psutil.Process) -> int:
    """Seconds after boot, which no change of the clock alters."""
    return round(process.create_time() - psutil.boot_time())


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _write_privately(file: Path, text: str) -> None:
    file.touch(0o600)
    file.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["up", "down"])
    parser.add_argument("folder", type=Path, help="for results, MLflow's database and logs, which `down` keeps")
    parser.add_argument("--workers", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument("--cpus", type=int, default=1, help="on each worker node (default: 1)")
    parser.add_argument("--backend-store-uri", help="MLflow's database (default: SQLite in the folder)")
    arguments = parser.parse_args()
    cluster = LocalCluster(arguments.folder)
    if arguments.action == "down":
        if not cluster.file.exists():
            parser.error(f"no cluster was started in {cluster.folder}")
        cluster.down()
        return
    cluster.up(arguments.workers, arguments.cpus, arguments.backend_store_uri)
    print(f"The dashboard is at {cluster.state['environment']['MLFLOW_TRACKING_URI']}. To submit a job:")
    print(f"  . {shlex.quote(str(cluster.folder / 'env.sh'))}")
    print("  ray job submit --working-dir . -- rl-service tune SPEC")


if __name__ == "__main__":
    main()
