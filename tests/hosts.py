"""Several hosts on one machine: network namespaces on a bridge that has no route out. They share no folder of a Lab."""

import functools
import inspect
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rl_service.store.location import Location
from tests.lab import BIN, ROOT, wait_until
from tests.servers import bucket, is_listening

_ISLAND = "RL_SERVICE_TEST_ON_AN_ISLAND"
# As on Debian and Ubuntu, a host's own name resolves to a loopback address.
_BOOT = """
set -e
hostname "$1"
mount -t tmpfs none /dev/shm
mount -t tmpfs none /run
mount -t tmpfs none "$2"
mkdir "$HOME" "$TMPDIR" "$2/desk"
printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n' "$1" >/run/hosts
mount --bind /run/hosts /etc/hosts
echo {} >"$HOME/ray_bootstrap_config.yaml"
ip link set lo up
echo booted
exec sleep infinity
"""


def on_an_island(test):
    """Runs the test in a pytest of its own, in a new network namespace. That stands for the user's laptop."""

    @functools.wraps(test)
    def run(lab):
        if _ISLAND in os.environ:
            return test(lab)
        if sys.platform != "linux" or os.geteuid():
            pytest.skip("network namespaces need root on Linux")
        inner = [BIN / "pytest", f"{inspect.getfile(test)}::{test.__name__}", "-m", "cluster"]
        environment = {name: value for name, value in lab.environment.items() if not name.startswith("PYTEST")}
        lab.spawn("unshare", "--net", *inner, cwd=ROOT, env=environment | {_ISLAND: "1"}).finish(timeout_s=1800)

    return run


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Host:
    def __init__(self, lab, name, number):
        self.lab, self.name, self.address = lab, name, f"10.77.0.{number}"
        boot = lab.spawn("unshare", "--net", "--mount", "--uts", "sh", "-c", _BOOT, "boot", name, lab.root)
        boot.wait_until(lambda: "booted" in boot.text)
        self.pid = boot.process.pid
        ip(f"link add {name} type veth peer name eth0 netns {self.pid}")
        ip(f"link set {name} master lan up")
        self.spawn("sh", "-c", f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up").finish()

    def spawn(self, *arguments):
        return self.lab.spawn("nsenter", "--target", self.pid, "--net", "--mount", "--uts", *arguments)

    def see(self, path):
        """Where the test finds this host's own file."""
        return Path(f"/proc/{self.pid}/root{path}")

    def holds(self, process):
        try:
            return os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink(f"/proc/{self.pid}/ns/net")
        except OSError:
            return False

    def unplug(self):
        """Packets are lost in silence, in both directions."""
        ip(f"link set {self.name} nomaster")

    def plug_in(self):
        ip(f"link set {self.name} master lan")

    def lose_power(self):
        """No peer is told."""
        self.unplug()
        victims = [process for process in self.lab.processes() if self.holds(process) and process.pid != self.pid]
        for process in victims:
            process.kill()
        psutil.wait_procs(victims, timeout=5)


class Site:
    """A head, two workers, MLflow and a bucket, each on a host of its own."""

    def __init__(self, lab):
        self.lab = lab
        ip("link add name lan type bridge")
        ip("address add 10.77.0.1/24 dev lan")
        for link in ("lo", "lan"):
            ip(f"link set dev {link} up")
        assert "default" not in subprocess.check_output(["ip", "route"], text=True)
        names = ("head", "worker1", "worker2", "mlflow", "bucket")
        self.head, *self.workers, self.mlflow, storage = (Host(lab, name, n) for n, name in enumerate(names, 2))

        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            lab.environment.pop(name, None)
        output, lab.tracking_uri = bucket(lab, storage), f"http://{self.mlflow.address}:5000"
        lab.output = Location.of(output)
        lab.environment |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_API_SERVER_ADDRESS": f"http://{self.head.address}:8265",
            "RL_SERVICE_OUTPUT": output,
            "MLFLOW_TRACKING_URI": lab.tracking_uri,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        stores = ["--backend-store-uri", "sqlite:////run/mlflow.db", "--artifacts-destination", "/run/artifacts"]
        server = self.mlflow.spawn(BIN / "mlflow", "server", "--host", self.mlflow.address, "--workers", 1, *stores)
        self._start_ray(self.head, "--head", "--num-cpus=0", f"--dashboard-host={self.head.address}")
        wait_until(lambda: is_listening(8265, self.head.address))
        for worker in self.workers:
            self.join(worker)
        server.wait_until(lambda: is_listening(5000, self.mlflow.address))

    def join(self, worker):
        self._start_ray(worker, "--num-cpus=1", f"--address={self.head.address}:6379")

    def let_go(self):
        for worker in self.workers:
            worker.see(self.lab.desk / "go").touch()

    def _start_ray(self, host, *options):
        place = ["--temp-dir=/run/ray"] if host is self.head else []
        common = [f"--node-ip-address={host.address}", "--disable-usage-stats", "--object-store-memory=200000000"]
        host.spawn(BIN / "ray", "start", *options, *place, *common).finish()
