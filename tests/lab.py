"""Runs the real command as a user would, and looks at what it leaves: folders, MLflow runs and processes."""

import ipaddress
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from rl_service.store.checkpoints import Checkpoints
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location
from rl_service.tracking.store import Tracking

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PATIENCE_S = 600
BATCH, BUDGET = 100, 10_000
SMALL_PPO = {"name": "ppo", "hiddens": [8], "train_batch_size": BATCH, "minibatch_size": BATCH, "num_epochs": 1}
_NOISE = re.compile(r"\bpid=\d|\b(INFO|WARNING|ERROR)\b|Warning:|Traceback|Deprecat|\(raylet\)|\x1b\[")


def wait_until(condition, what="", timeout_s=PATIENCE_S):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.25)
    return found


def noise_in(text):
    return [line for line in text.splitlines() if _NOISE.search(line)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Command:
    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("wb") as stream:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
            self.process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, **streams | options)

    @property
    def text(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition):
        """Fails at once if the command ends first."""

        def check():
            has_ended = self.process.poll() is not None
            found = condition()
            assert found or not has_ended, self.text
            return found

        return wait_until(check, f"a condition, with the log in {self.log}")

    def finish(self, expect=0, timeout_s=PATIENCE_S):
        assert self.process.wait(timeout_s) == expect, self.text
        return self.text


class Lab:
    """A working folder, a HOME and a TMPDIR of its own. Every process started from it carries its mark."""

    def __init__(self, root):
        self.root, self.mark, self.commands = root, uuid.uuid4().hex, 0
        self.work, self.home, self.temporary, self.desk = (root / name for name in ("work", "home", "tmp", "desk"))
        for folder in (self.work, self.home, self.temporary, self.desk):
            folder.mkdir()
        self.environment = os.environ | {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        # Without SPT_NOENV, Ray's process titles would overwrite the mark.
        self.environment |= {"LAB_MARK": self.mark, "SPT_NOENV": "1", "PATH": f"{BIN}:{os.environ['PATH']}"}
        self.output, self.tracking_uri = Location.of(self.work / "rl_results"), None

    def write_spec(self, name="spec", **sections):
        """By default, small PPO trials that crawl until `let_go`."""
        spec = {"env": {"id": "paced.py:Paced", "kwargs": {"desk": str(self.desk)}}, "algorithm": SMALL_PPO}
        spec |= {"resources": {"num_envs_per_env_runner": 1}, "stop": {"env_steps": BUDGET}}
        spec |= {"evaluation": {"episodes": 1, "video": False}, "checkpoints": {"interval_s": 1}}
        for plugin in ("paced.py", "toys.py"):
            (self.work / plugin).write_bytes((ROOT / "tests" / plugin).read_bytes())
        (self.work / f"{name}.yaml").write_text(yaml.safe_dump(spec | sections, sort_keys=False))
        return f"{name}.yaml"

    def let_go(self):
        (self.desk / "go").touch()

    def steppers(self):
        """The Ray node of each process that has stepped a paced env."""
        return {int(card.name): card.read_text() for card in self.desk.glob("[0-9]*")}

    def spawn(self, *arguments, **options):
        self.commands += 1
        options = {"cwd": self.work, "env": self.environment} | options
        return Command(arguments, self.root / f"command-{self.commands}.log", **options)

    def start(self, *arguments, **options):
        return self.spawn(BIN / "rl-service", *arguments, **options)

    def run(self, *arguments, expect=0, **options):
        return self.start(*arguments, **options).finish(expect)

    def folders(self, experiment="spec"):
        return [folder for folder in map(TrialFolder, (self.output / experiment).children()) if folder.exists()]

    def checkpointed(self, experiment="spec", trials=1, beyond=0):
        """Whether that many trials have a checkpoint past some step."""
        return sum(Checkpoints(folder).latest_step() > beyond for folder in self.folders(experiment)) >= trials

    def client(self):
        return Tracking.resolve(self.tracking_uri, self.output).client()

    def runs(self, experiment="spec"):
        """The trials' runs, without the summary."""
        client = self.client()
        found = client.get_experiment_by_name(experiment)
        return list(client.search_runs([found.experiment_id], "tags.trial_uid LIKE '%'")) if found else []

    def curve(self, run, metric):
        return sorted((point.step, point.value) for point in self.client().get_metric_history(run.info.run_id, metric))

    def assert_complete(self, experiment="spec", trials=1, steps=range(BATCH, BUDGET + 1, BATCH)):
        """One finished run for each trial, whose every curve has each step that the folder has, once."""
        folders, runs = self.folders(experiment), self.runs(experiment)
        assert len(folders) == len(runs) == trials
        by_uid = {run.data.tags["trial_uid"]: run for run in runs}
        for folder in folders:
            run, rows = by_uid[folder.record()["uid"]], folder.rows()
            assert (folder.status().state, run.info.status) == ("finished", "FINISHED")
            assert [row["env_steps"] for row in rows] == list(steps)
            for metric in {name for row in rows for name in row} - {"env_steps", "time"}:
                assert self.curve(run, metric) == [(row["env_steps"], row[metric]) for row in rows if metric in row]

    def processes(self):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LAB_MARK") == self.mark and is_alive(process):
                    marked.append(process)
        return marked

    def titled(self, text):
        """Our processes that have this in their command line."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if text in " ".join(process.cmdline()) else []
        return found

    def listening(self):
        """The addresses on which our processes listen."""
        sockets = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections()
        return {socket.laddr for socket in sockets if socket.status == "LISTEN"}

    def close(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
