"""The launcher with its embedded Ray, through the real command. Launches are dear, so each shows several things."""

import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.request import urlopen

import psutil
import pytest

from rl_service.launch.signals import StopRequest
from rl_service.store.checkpoints import Checkpoints
from tests.lab import BATCH, BIN, BUDGET, SMALL_PPO, is_loopback, noise_in, wait_until

OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "offline"]


def start_on_terminal(lab, *arguments):
    """Returns the command, and a buffer that fills with what it shows."""
    ours, theirs = pty.openpty()
    environment = lab.environment | {"TERM": "xterm", "COLUMNS": "160", "LINES": "40"}
    command, shown = lab.start(*arguments, stdout=theirs, stderr=theirs, env=environment), bytearray()
    os.close(theirs)

    def read():
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown.extend(chunk)

    threading.Thread(target=read, daemon=True).start()
    return command, shown


def contents_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_a_trial_outlasts_ctrl_c_sigkill_and_a_torn_checkpoint_in_one_mlflow_run(lab):
    spec = lab.write_spec()

    first, shown = start_on_terminal(lab, "tune", spec)
    live_line = re.compile(rb"spec: default.* steps \(\d+%\) +[\d,]+/s +ETA \d+:\d\d:\d\d +episode/task_return \d")
    first.wait_until(lambda: live_line.search(shown) and lab.checkpointed() and (lab.output / "mlflow.db").exists())
    [run] = first.wait_until(lab.runs)
    # A terminal sends Ctrl-C to the whole process group.
    os.killpg(first.process.pid, signal.SIGINT)
    first.finish(128 + signal.SIGINT)
    assert not lab.processes()
    wait_until(lambda: b"To resume, run the same command again" in shown)
    assert b"1 running, 0 waiting" in shown and b"\x1b[2K" in shown
    [folder] = lab.folders()
    stopped_at = Checkpoints(folder).latest_step()
    assert folder.status().state == "interrupted" and stopped_at >= folder.rows()[-1]["env_steps"]

    second = lab.start("tune", spec)
    second.wait_until(lambda: lab.checkpointed(beyond=stopped_at))
    assert f"process {second.process.pid} on" in lab.run("tune", spec, expect=2)
    assert lab.titled("ray::TrialTrainable")
    second.process.kill()
    second.finish(-signal.SIGKILL)
    wait_until(lambda: not lab.processes(), "Ray to follow its driver", 45)
    rows = folder.rows()
    *_, newest = sorted((lab.work / "rl_results").glob("spec/*/checkpoints/*.pt"))
    newest.write_bytes(newest.read_bytes()[:1000])

    lab.let_go()
    text = lab.run("tune", spec)
    assert "Trials: 1 finished" in text and "Dashboard: rl-service ui" in text and not noise_in(text)
    lab.assert_complete()
    assert [found.info.run_id for found in lab.runs()] == [run.info.run_id]
    assert folder.rows()[: len(rows)] == rows
    # Time is carried by checkpoints, so this would drop had the trial begun again with the env at full speed.
    assert folder.rows()[-1]["perf/sample_s"] > rows[stopped_at // BATCH - 1]["perf/sample_s"]
    assert len(list(newest.parent.glob("*.pt"))) == 2

    before, steppers = contents_of(lab.work / "rl_results" / "spec"), lab.steppers()
    assert "1 trials had finished already" in lab.run("tune", spec)
    assert contents_of(lab.work / "rl_results" / "spec") == before and lab.steppers() == steppers
    assert [found.info.run_id for found in lab.runs()] == [run.info.run_id]


def test_faults_fail_one_trial_each_and_the_launch_keeps_to_itself(lab):
    if not shutil.which("strace") or subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and network namespaces")
    variants = {name: {} for name in ("first", "nan", "raise", "again", "last")}
    variants |= {how: {"env": {"kwargs": {"how": how, "after": 300}}} for how in ("nan", "raise")}
    shares = dict.fromkeys(("num_cpus_for_main_process", "num_cpus_per_learner"), 0.25)
    variants["two_learners"] = {"resources": {"num_envs_per_env_runner": 2, "num_learners": 2} | shares}
    spec = lab.write_spec(env={"id": "toys.py:Breaks"}, stop={"env_steps": 1000}, variants=variants)
    files = {file.name for file in lab.work.iterdir()}
    # What the tests set up for their own safety is left out, and so is what MLflow takes for a test run.
    ours = ("RAY_", "MLFLOW_", "AWS_", "GLOO_", "NCCL_", "PYTEST_", "CI", "GITHUB_")
    environment = {name: value for name, value in lab.environment.items() if not name.startswith(ours)}
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", lab.root / "trace"]

    command = lab.spawn(*OFFLINE, *trace, BIN / "rl-service", "tune", spec, "--num-cpus", 1, env=environment)
    text = command.finish(1)

    assert re.search(r"raise\S* .*failed: toys.py, line \d+: ValueError: the flux capacitor is empty", text)
    assert re.search(r"nan\S* .*failed: .*(NaN|finite)", text)
    assert "tries again" not in text and not noise_in(text)
    runs = {run.data.tags["variant"]: run for run in lab.runs()}
    assert [runs[name].info.status for name in variants] == ["FINISHED", "FAILED", "FAILED", *["FINISHED"] * 3]
    assert "flux capacitor" in runs["raise"].data.tags["error"]
    for metric in ("loss/policy", "loss/value"):
        first, again, last = (lab.curve(runs[name], metric) for name in ("first", "again", "last"))
        assert len(first) == 10 and first == again == last

    calls = [line for line in (lab.root / "trace").read_text().splitlines() if "AF_INET" in line]
    assert any(" bind(" in call for call in calls) and any(" connect(" in call for call in calls)
    assert [call for call in calls if not is_loopback(re.search(r'"(.+?)"', call)[1]) or "htons(53)" in call] == []
    assert {file.name for file in lab.work.iterdir()} == files | {"rl_results"}
    assert not list(lab.temporary.iterdir())
    assert {file.name for file in lab.home.iterdir()} <= {".cache", ".config"}


@pytest.mark.parametrize("to", ["the group", pytest.param("every process", marks=pytest.mark.slow)])
def test_sigterm_stops_with_a_checkpoint_and_says_how_to_resume(lab, to):
    command = lab.start("tune", lab.write_spec(checkpoints={"interval_s": 3600}, seeds=2), "--num-cpus", 1)
    command.wait_until(lambda: any(folder.rows() for folder in lab.folders()))
    # As `timeout` does, and as a batch scheduler may.
    command.process.terminate()
    time.sleep(0.05)
    os.killpg(command.process.pid, signal.SIGTERM)
    for process in lab.processes() if to == "every process" else []:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    text = command.finish(128 + signal.SIGTERM, timeout_s=50)
    assert not lab.processes() and not noise_in(text)
    assert "1 interrupted" in text and "1 waiting" in text and "To resume" in text
    assert lab.checkpointed() and sorted(run.info.status for run in lab.runs()) == ["KILLED", "SCHEDULED"]


def test_only_a_further_ctrl_c_gives_up_the_checkpoints():
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(1.1)
        signal.raise_signal(signal.SIGTERM)
        assert stop.event.is_set() and stop.signal == signal.SIGTERM
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


UNRULY = """
import ctypes, os, signal, sys, time
from toys import Toy

class Unruly(Toy):
    def __init__(self, how, api_key):
        self.how, self.api_key, self.steps = how, api_key, 0

    def respond(self, action):
        self.steps += 1
        sys.steps_in_this_process = getattr(sys, "steps_in_this_process", 0) + 1
        if self.steps == 20:
            exec(self.how)
        return float(sys.steps_in_this_process), False
"""
FAULTS = {
    "exits": ("sys.exit(0)", r"the env called sys.exit\(0\)"),
    "sleeps": ("time.sleep(600)", r"step\(\) did not return within 2 s.*env.step_timeout_s"),
    "tells": ("raise KeyError(self.api_key)", r"KeyError: '\*\*\*'"),
    "is_deaf": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGURG}); ctypes.CDLL(None).sleep(600)",
        "env.step_timeout_s",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("runners", [0, 1])
def test_an_unruly_env_fails_with_its_cause_and_reaches_no_other_trial(lab, runners):
    (lab.work / "unruly.py").write_text(UNRULY)
    faults = {name: fault for name, fault in FAULTS.items() if not runners or name != "is_deaf"}
    variants = {"a": {}, "b": {}} | {name: {"env": {"kwargs": {"how": how}}} for name, (how, _) in faults.items()}
    env = {"id": "unruly.py:Unruly", "kwargs": {"how": "", "api_key": "made-up-key"}, "step_timeout_s": 2}
    shares = {"num_cpus_for_main_process": 0.5} | ({"num_cpus_per_env_runner": 0.5} if runners else {})
    resources = {"num_envs_per_env_runner": 1, "num_env_runners": runners} | shares
    spec = lab.write_spec(env=env, resources=resources, stop={"env_steps": 100}, variants=variants)
    text = lab.run("tune", spec, "--num-cpus", 1, expect=1)

    folders = {folder.record()["variant"]: folder for folder in lab.folders()}
    for name, (_, cause) in faults.items():
        assert re.search(rf"{name}/seed=0 failed: .*{cause}", text)
    assert folders["a"].rows()[-1]["eval/task_return"] == folders["b"].rows()[-1]["eval/task_return"]
    assert "made-up-key" not in text
    assert not [file for file, data in contents_of(lab.work / "rl_results").items() if b"made-up-key" in data]


def test_a_busy_thread_cannot_end_the_process_while_ray_shuts_down(lab):
    code = """if True:
        import gc, threading, time
        from rl_service.launch.session import ray_session
        import ray

        def be_busy():
            while not has_ended.is_set():
                if not ray.is_initialized() and gc.isenabled():
                    cycles and cycles.pop()
                    gc.collect()

        has_ended = threading.Event()
        with ray_session(None, 1):
            gc.freeze()
            cycles = [[ray.put(i)] for i in range(2000)]
            for cycle in cycles:
                cycle.append(cycle)
            threading.Thread(target=be_busy).start()
        has_ended.set()
    """
    assert "already been shutdown" not in lab.spawn(sys.executable, "-c", code).finish()


@pytest.mark.slow
def test_a_budget_grows_and_fresh_and_smoke_keep_apart(lab):
    spec = lab.write_spec(stop={"env_steps": 500})
    lab.let_go()
    lab.run("tune", spec)
    [folder], [run] = lab.folders(), lab.runs()
    rows = folder.rows()

    lab.run("tune", spec, "--set", "stop.env_steps=1e3")
    assert not lab.processes()
    lab.assert_complete(steps=range(BATCH, 1001, BATCH))
    assert folder.rows()[:5] == rows and folder.rows()[-1]["perf/updates"] == 10
    assert [(r.info.run_id, r.data.tags["stop.env_steps"]) for r in lab.runs()] == [(run.info.run_id, "1000")]

    before = contents_of(lab.work / "rl_results" / "spec")
    lab.run("tune", spec, "--smoke", "--set", "seeds=3", "--set", f"stop.env_steps={BUDGET}")
    [smoke] = lab.folders("spec.smoke")
    assert smoke.status().state == "finished" and smoke.status().env_steps < BUDGET
    assert len(lab.runs("spec.smoke")) == 1 and contents_of(lab.work / "rl_results" / "spec") == before

    lab.run("tune", spec, "--fresh")
    kept = {file: data for file, data in before.items() if file.name != "mlflow.json"}
    assert kept.items() < contents_of(lab.work / "rl_results" / "spec").items()
    [shown] = lab.runs()
    assert shown.info.status == "FINISHED" and shown.info.run_id != run.info.run_id
    assert [row["loss/value"] for row in lab.folders()[1].rows()] == [row["loss/value"] for row in rows]


@pytest.mark.slow
def test_ui_serves_the_results_on_loopback_and_stops_at_ctrl_c(lab):
    assert "there are no results" in lab.run("ui", expect=2)
    lab.client().create_experiment("shown")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another with --port" in lab.run("ui", "--port", port, expect=2)

    def experiment():
        address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=shown"
        with suppress(OSError), urlopen(address) as answer:
            return answer.read()

    server = lab.start("ui", "--port", port)
    assert b"shown" in server.wait_until(experiment)
    assert lab.listening() == {("127.0.0.1", port)}
    os.killpg(server.process.pid, signal.SIGINT)
    wait_until(lambda: not lab.processes())
    assert [file.name for file in lab.work.iterdir()] == ["rl_results"]


@pytest.mark.slow
def test_asha_stops_weak_trials_for_good_and_the_report_marks_them(lab):
    search = {"lr": {"loguniform": [1e-5, 1e-1]}, "gamma": {"uniform": [0, 0.5]}, "num_epochs": {"choice": [1, 2]}}
    scheduler = {"metric": "episode/task_return", "grace_period": 2000, "reduction_factor": 2}
    sections = {"algorithm": SMALL_PPO | search, "num_samples": 6, "scheduler": scheduler}
    spec = lab.write_spec(**sections, stop={"env_steps": 40_000})
    lab.let_go()
    text = lab.run("tune", spec, "--num-cpus", 1)
    statuses = [folder.status() for folder in lab.folders()]
    assert len(statuses) == 6 and {status.state for status in statuses} == {"finished", "stopped early"}
    assert all(status.env_steps < 40_000 for status in statuses if status.state == "stopped early")
    assert sorted(run.data.tags["state"] for run in lab.runs()) == sorted(status.state for status in statuses)
    assert "stopped early" in text
    assert "stopped early" in (lab.work / "rl_results/reports/spec/report.html").read_text()

    assert "6 trials had finished already" in lab.run("tune", spec)
    assert [folder.status() for folder in lab.folders()] == statuses
