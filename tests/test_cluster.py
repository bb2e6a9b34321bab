"""`ray job submit` to real Ray nodes, with real servers, and what happens when they fail."""

import os
import signal
import statistics
import time

import psutil
import pytest
import torch

from rl_service.store.checkpoints import Checkpoints
from tests.lab import BIN, SMALL_PPO, is_alive, is_loopback, wait_until
from tests.servers import PASSWORD, bucket, free_port, is_listening, local_cluster, postgresql, restart_mlflow, submit

TRIAL, RUNNER, DRIVER = "ray::TrialTrainable", "ray::ArrayEnvRunner", "bin/rl-service tune"


@pytest.mark.cluster
def test_a_job_spreads_over_two_workers_and_needs_the_token(lab):
    spec = lab.write_spec(seeds=2)
    with local_cluster(lab):
        anonymous = {name: value for name, value in lab.environment.items() if name != "RAY_AUTH_TOKEN"}
        refused = submit(lab, "tune", spec, env=anonymous | {"RAY_AUTH_MODE": "disabled"}).finish(1)
        assert "AuthenticationError" in refused

        job = submit(lab, "tune", spec)
        job.wait_until(lambda: len(set(lab.steppers().values())) == 2)
        assert [address for address in lab.listening() if not is_loopback(address.ip)] == []
        lab.let_go()
        assert "succeeded" in job.finish()
        lab.assert_complete(trials=2)


@pytest.mark.cluster
def test_a_job_tells_the_truth_and_stops_when_asked(lab):
    with local_cluster(lab, "--workers", 0):
        spec = lab.write_spec(checkpoints={"interval_s": 3600})
        assert "would be lost" in submit(lab, "tune", spec, "--output", "here").finish(1)
        too_big = ["--set", "resources.num_env_runners=4"]
        assert "needs 5 CPUs" in submit(lab, "tune", spec, *too_big).finish(1)
        broken = lab.write_spec("broken", env={"id": "toys.py:Breaks", "kwargs": {"how": "raise", "after": 300}})
        text = submit(lab, "tune", broken).finish(1)
        assert "flux capacitor" in text and "tries again" not in text

        job = submit(lab, "tune", spec, name="long")
        job.wait_until(lambda: any(folder.rows() for folder in lab.folders()))
        assert "is running these trials" in submit(lab, "tune", spec).finish(1)
        lab.spawn(BIN / "ray", "job", "stop", "long").finish()
        job.finish()
        assert "To resume" in lab.spawn(BIN / "ray", "job", "logs", "long").finish()
        assert lab.checkpointed() and [run.info.status for run in lab.runs()] == ["KILLED"]


@pytest.mark.cluster
def test_one_run_outlasts_every_fault_with_a_bucket_and_postgresql(lab):
    resources = {"num_env_runners": 1, "num_envs_per_env_runner": 1}
    spec = lab.write_spec(seeds=2, resources=resources | {"num_cpus_for_main_process": 0.5})
    lab.environment["RL_SERVICE_OUTPUT"] = bucket(lab)

    def goes_on(job):
        """Both trials get past where they are now, as far as a checkpoint."""
        reached = max((row["env_steps"] for folder in lab.folders() for row in folder.rows()), default=0)
        job.wait_until(lambda: lab.checkpointed(trials=2, beyond=reached))

    nodes = ["--workers", 3, "--cpus", 2]
    with postgresql(lab) as database, local_cluster(lab, *nodes, "--backend-store-uri", database) as cluster:
        first = submit(lab, "tune", spec)
        goes_on(first)
        for victim in (RUNNER, TRIAL):
            lab.titled(victim)[0].kill()
            goes_on(first)

        trial = lab.titled(TRIAL)[0]
        workers = [name for name in cluster.state["services"] if name.startswith("worker")]
        cluster.stop(next(name for name in workers if cluster.process(name) in trial.parents()))
        goes_on(first)

        [driver] = [process for process in lab.titled(DRIVER) if "python" in process.cmdline()[0]]
        driver.kill()
        first.finish(1)
        wait_until(lambda: not lab.titled(TRIAL) and not lab.titled(RUNNER), "trials to follow their driver")

        second = submit(lab, "tune", spec)
        goes_on(second)
        cluster.stop("mlflow")
        outage_ends = time.monotonic() + 60
        while time.monotonic() < outage_ends:
            goes_on(second)
        restart_mlflow(lab, cluster)
        lab.let_go()
        second.finish()

        lab.assert_complete(trials=2)
        wait_until(lambda: not lab.titled(TRIAL) and not lab.titled(RUNNER), "trials to end", 30)
        report = (lab.output / "reports/spec/report.html").read_bytes().decode()
        assert PASSWORD not in first.text + second.text + report + str([run.to_dictionary() for run in lab.runs()])


@pytest.mark.cluster
def test_learners_on_two_nodes_train_one_reward_model(lab):
    resources = {"num_env_runners": 2, "num_envs_per_env_runner": 1, "num_learners": 2}
    resources |= dict.fromkeys(("num_cpus_for_main_process", "num_cpus_per_env_runner"), 0.125)
    spec = lab.write_spec(rewards={"icm": {}}, resources=resources | {"num_cpus_per_learner": 0.6})
    lab.let_go()
    with local_cluster(lab):
        submit(lab, "tune", spec).finish()
        lab.assert_complete()
    one, other = (
        learner["weights"] for learner in Checkpoints(lab.folders()[0]).load_latest()["algorithm"]["learners"]
    )
    assert any("icm" in name for name in one)
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.cluster
def test_a_trial_outlasts_a_crashed_doom_engine(lab):
    algorithm = SMALL_PPO | {"train_batch_size": 200}
    spec = lab.write_spec(env={"id": "rl_service/TakeCover-v0"}, algorithm=algorithm, stop={"env_steps": 20_000})
    command = lab.start("tune", spec)
    command.wait_until(lab.checkpointed)
    engines = [process for process in lab.processes() if process.name() == "vizdoom"]
    assert engines
    for engine in engines:
        os.kill(engine.pid, signal.SIGSEGV)
    assert "tries again" in command.finish()
    lab.assert_complete(steps=range(200, 20_001, 200))
    assert not lab.processes()


@pytest.mark.cluster
def test_the_driver_does_not_grow_over_1000_trials(lab):
    command = lab.start("tune", lab.write_spec(env={"id": "CartPole-v1"}, seeds=1000, stop={"env_steps": 200}))
    # MLflow is loaded in the background, once.
    command.wait_until(lambda: any(folder.mlflow_link.exists() for folder in lab.folders()))
    driver, sizes = psutil.Process(command.process.pid), {}
    while is_alive(driver) and (done := command.text.count(" finished")) < 990:
        sizes[done] = driver.memory_info().rss
        time.sleep(0.2)
    assert "Trials: 1000 finished" in command.finish()
    early, late = (statistics.median(sizes[n] for n in sizes if n // 100 == hundred) for hundred in (1, 9))
    print(f"driver: {early / 2**20:.0f} MiB near trial 150, {late / 2**20:.0f} MiB near trial 950")
    assert late < 1.05 * early
    assert "report.html" in lab.run("report", "spec.yaml")

    port = free_port()
    dashboard = lab.start("ui", "--port", port)
    dashboard.wait_until(lambda: is_listening(port))
    lab.tracking_uri = f"http://127.0.0.1:{port}"
    assert [run.info.status for run in lab.runs()] == ["FINISHED"] * 1000


@pytest.mark.cluster
def test_a_trial_does_not_grow_once_replay_is_full(lab):
    capacity = 20_000
    dqn = {
        "name": "dqn",
        "hiddens": [32],
        "replay_capacity": capacity,
        "train_batch_size": 8,
        "updates_per_env_step": 0.01,
    }
    sections = {"env": {"id": "ALE/Pong-v5", "frame_stack": 4}, "resources": {"num_envs_per_env_runner": 8}}
    command = lab.start("tune", lab.write_spec(algorithm=dqn, stop={"env_steps": 7 * capacity}, **sections))

    def size_after(fills):
        command.wait_until(lambda: any(folder.status().env_steps > fills * capacity for folder in lab.folders()))
        [trial] = lab.titled(TRIAL)
        return min(time.sleep(0.2) or trial.memory_info().rss for _ in range(10))

    full, later = size_after(1.1), size_after(6.1)
    command.finish()
    print(f"trial: {full / 2**20:.0f} MiB with replay full, {later / 2**20:.0f} MiB five fills later")
    assert later < 1.05 * full
