"""What is checked only on a cluster: that results will last, and that there are nodes for the trials."""

import os
import time
import uuid
from collections.abc import Callable

from rl_service import ray_internals
from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.launch import fit
from rl_service.spec.trial import Trial
from rl_service.store.location import Location
from rl_service.store.probe import fault_in_sharing

_WAIT_VARIABLE = "RL_SERVICE_WAIT_FOR_NODES_S"
_WAIT_FOR_LOST_NODES_S = 600.0
_PROBE_TIMEOUT_S = 300
_LOOK_INTERVAL_S = 5.0
_BUSY_AFTER_S = 60.0


def refuse_disposable_results(output: str | None, tracking_uri: str | None) -> None:
    """A Ray job runs in a copy of the working folder, which Ray deletes."""
    if not ray_internals.is_submitted_job():
        return
    output = output or os.environ.get("RL_SERVICE_OUTPUT") or ""
    if _is_disposable(output.removeprefix("file://")):
        raise InputError(
            "this job's results would be lost with its working folder. Give --output a bucket or the absolute path "
            "of a shared folder, or set RL_SERVICE_OUTPUT in the cluster's configuration."
        )
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or ""
    if uri.startswith("sqlite:///") and _is_disposable(uri.removeprefix("sqlite:///")):
        raise InputError(
            f"{uri} would be lost with this job's working folder. Give --tracking-uri an MLflow server, "
            "or set MLFLOW_TRACKING_URI in the cluster's configuration."
        )


def _is_disposable(place: str) -> bool:
    path = os.path.expanduser(place)
    return "://" not in path and (not os.path.isabs(path) or ray_internals.UPLOADS_FOLDER in path.split(os.sep))


def check_nodes_share(output: Location) -> None:
    """A node with a folder of its own at that path could write to it too, so each must also read our mark."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    mark = output / f".probe-{uuid.uuid4().hex}"
    probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(fault_in_sharing)
    mark.write_bytes(b"")
    try:
        answers = {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            answers[probe.options(scheduling_strategy=there).remote(mark)] = node
        ready, _ = ray.wait(list(answers), num_returns=len(answers), timeout=_PROBE_TIMEOUT_S)
        for answer in ready:
            try:
                fault = ray.get(answer)
            except ray.exceptions.RayTaskError as error:
                fault = f"cannot run rl-service ({str(error.cause).strip().splitlines()[-1]})"
            except ray.exceptions.RayError:
                # The node has just gone, as spot machines do.
                continue
            if fault:
                name = answers[answer]["NodeName"]
                raise InputError(redact(f"node {name} {fault}. Every node needs rl-service, and access to {output}."))
    finally:
        mark.delete()


class NodeWatch:
    """Says what trials are waiting for, and gives up on nodes that never come."""

    def __init__(self) -> None:
        given = os.environ.get(_WAIT_VARIABLE)
        if given and not given.isdecimal():
            raise InputError(f"{_WAIT_VARIABLE} should be a whole number of seconds, not '{given}'")
        self.autoscales = bool(given)
        self.patience_s = float(given or _WAIT_FOR_LOST_NODES_S)
        self._said: set[str] = set()
        self._next_look = 0.0
        self._last_ran = self._last_hope = time.monotonic()

    def check_fit(self, trials: list[Trial]) -> None:
        if not self.autoscales:
            try:
                fit.check_fit(trials, fit.cluster_machines())
            except InputError as error:
                raise InputError(f"{error}\nIf the cluster autoscales, set {_WAIT_VARIABLE}.") from error

    def is_hopeless(self, waiting: Callable[[], list[Trial]], any_running: bool, say: Callable[[str], None]) -> bool:
        """Cheap enough to call on each turn of Tune's loop."""
        now = time.monotonic()
        if any_running:
            self._last_ran = self._last_hope = now
        if now < self._next_look:
            return False
        self._next_look = now + _LOOK_INTERVAL_S
        machines = fit.cluster_machines()
        misfits = [fit.misfit(trial, machines) for trial in fit.one_of_each_arm(waiting())]
        news = {f"Waiting for nodes: {misfit.problem}" for misfit in misfits if misfit}
        if not misfits or not all(misfits):
            self._last_hope = now
            if misfits and now > self._last_ran + _BUSY_AFTER_S:
                news.add("Waiting for other work on the cluster to free its nodes.")
        for line in sorted(news - self._said)[:5]:
            say(line)
        self._said = news
        if now <= self._last_hope + self.patience_s:
            return False
        say(f"No node came in {self.patience_s:g} s. Add one or raise {_WAIT_VARIABLE}, and run this again.")
        return True
