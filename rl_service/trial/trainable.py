"""The Tune Trainable. Its actor may be reused from trial to trial, which saves importing Ray and torch again."""

import functools
import gc
import pickle
import re
import time
from contextlib import nullcontext, suppress
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError, RayError, RayTaskError

from rl_service import ray_internals
from rl_service.envs.watchdog import watchdog
from rl_service.errors import TransientError, exit_as_error
from rl_service.spec.inputs import changed_surroundings
from rl_service.store.folder import latest_values
from rl_service.store.probe import fault_in_writing
from rl_service.trial.failure import describe_failure
from rl_service.trial.transcript import Transcript, take_printed

# How often a trial reports to the driver, and so how soon it can be stopped.
_SLICE_S = 1.0
_WAIT_FOR_OUTPUT_S = 600
_PRINTS_INTERVAL_S, _PRINTS_INTERVAL_IN_A_BUCKET_S = 5, 30
# torch reports a lost Learner, and pyarrow a bucket's outage, in plain RuntimeErrors and OSErrors.
_LOST_PEER = re.compile(r"gloo/transport|by peer|NCCL(?!.*Duplicate GPU)", re.DOTALL)
_OUTAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|REQUEST_TIMEOUT|THROTTLING)"
    r"|HTTP status (408|429|5\d\d)"
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|ABORTED)"
    r"|Azure Error: (\[(ServerBusy|InternalError|OperationTimedOut)\]|.*\b5\d\d\b)|Fail to get a new connection"
)


class Ticket:
    """What Tune passes to a trial: a reference, since Tune copies and writes down its configs many times."""

    def __init__(self, index: int, job: Any, bundles: list[dict[str, float]]) -> None:
        self.index, self.bundles, self.ranked_by = index, bundles, job.ranked_by
        # Unpickling a trial imports its plug-ins, whose faults are the trial's own.
        self.reference = ray.put((pickle.dumps(job.trial), job.folder))

    def __deepcopy__(self, memo: Any) -> Ticket:
        return self


@functools.cache
def _training_class() -> Any:
    """Imported late, so that the driver does not pay for RLlib."""
    # Modules live for ever. Searching them for garbage would slow their import, and the end of each trial.
    gc.disable()
    try:
        from rl_service.trial.training import Training
    finally:
        gc.freeze()
        gc.enable()
    return Training


class TrialTrainable(tune.Trainable):
    """Restores itself from its folder, so it gives Tune no checkpoints and a retry needs none."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["ticket"].bundles)

    def setup(self, config: dict[str, Any]) -> None:
        ray_internals.outlast_sigterm()
        watchdog.last_words = self._record_failure
        self.training: Any = None
        self.trial: Any = None
        self.transcript: Transcript | None = None
        self.is_restored, self.next_prints = False, 0.0
        self.training_class = _training_class()
        self.ranked_by = config["ticket"].ranked_by
        self.pickled_trial, self.folder = ray.get(config["ticket"].reference)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            # The driver queues each trial anew, so this is what an earlier try wrote as its process ended.
            if self.training is None and (status := self.folder.status()).state == "failed":
                return {"done": True, "error": status.error}
            finished = self._train()
        except Exception as error:
            if is_transient(error):
                self._close()
                self._wait_for_output()
                raise
            return {"done": True, "error": self._fail(error)}
        rows = self.training.rows
        result = {
            "done": finished,
            "env_steps": self.training.env_steps,
            "share_done": self.training.share_done,
            # As pairs, since Tune keeps statistics of every number in a dict until the launch ends.
            "latest": list(latest_values(rows).items()),
            "scores": [(row["env_steps"], row[self.ranked_by]) for row in rows if self.ranked_by in row],
        }
        if finished:
            self._close()
        return result

    def cleanup(self) -> None:
        """Tune stops an unfinished trial through this. The driver knows why, so it is the one to set the state."""
        if self.training:
            try:
                self.training.checkpoint()
                self.training.write(self.folder.status().state)
            except Exception as error:
                self._fail(error, "its last checkpoint failed: ")
            self._close()

    def _train(self) -> bool:
        try:
            if self.training is None:
                self._start()
            if time.monotonic() > self.next_prints:
                self._save_prints()
            return self.training.train_for(_SLICE_S)
        except SystemExit as error:
            raise exit_as_error(error, "a plug-in") from error

    def _start(self) -> None:
        node = ray.util.get_node_ip_address()
        if not self.folder.exists():
            raise FileNotFoundError(f"node {node} does not see {self.folder.root}. Every node needs the same output.")
        self.transcript = Transcript(self.folder)
        self.trial = trial = pickle.loads(self.pickled_trial)
        if changes := changed_surroundings(trial.recipe, trial.inputs, trial.settings.envs):
            raise RuntimeError(f"node {node} differs from where the trial was launched: {'; '.join(changes)}")
        meeting = ray_internals.learners_meeting(in_a_file=node == "127.0.0.1")
        with meeting if trial.settings.resources.num_learners else nullcontext():
            self.training = self.training_class(trial, self.folder)
        self.training.restore()
        self.is_restored = True

    def _fail(self, error: Exception, prefix: str = "") -> str:
        failure = describe_failure(error, error.cause if isinstance(error, RayTaskError) else None, prefix)
        self._record_failure(*failure)
        self._close()
        return failure.message

    def _save_prints(self) -> None:
        interval_s = _PRINTS_INTERVAL_S if self.folder.root.is_local else _PRINTS_INTERVAL_IN_A_BUCKET_S
        self.next_prints, printed = time.monotonic() + interval_s, []
        # A worker that is lost takes its last prints with it, and training has its own way of noticing.
        with suppress(Exception):
            algorithm, resources = self.training.algorithm, self.trial.settings.resources
            if resources.num_env_runners:
                printed += algorithm.env_runner_group.foreach_env_runner(take_printed, local_env_runner=False)
            if resources.num_learners:
                printed += algorithm.call_learners(take_printed)
        if self.transcript:
            self.transcript.save(b"".join(printed))

    def _record_failure(self, message: str, details: str = "") -> None:
        if self.transcript:
            self.transcript.save()
        with suppress(OSError):
            if self.folder.exists():
                (self.folder.artifacts / "error.txt").write_bytes((details or message).encode())
        with suppress(OSError):
            if self.is_restored:
                self.training.write("failed", message)
            elif self.trial and self.folder.exists():
                # Its steps and rows are still those of the folder.
                self.folder.set_state(self.trial, "failed", error=message)

    def _wait_for_output(self) -> None:
        """Retries are few, and an outage of the bucket would use them all up in seconds."""
        deadline = time.monotonic() + _WAIT_FOR_OUTPUT_S
        while fault_in_writing(self.folder.root / ".probe") and time.monotonic() < deadline:
            time.sleep(2)

    def _close(self) -> None:
        self._save_prints()
        training, self.training, self.is_restored = self.training, None, False
        if training:
            with suppress(Exception):
                training.close()
        del training
        if self.transcript:
            self.transcript.close()
            self.transcript = None
        # Replay is held in reference cycles, and the next trial needs its memory.
        gc.collect()


def is_transient(error: Exception) -> bool:
    """A lost process is worth another try. A fault in the trial's own code would only happen again."""
    lost_process = isinstance(error, RayError) and not isinstance(error, RayTaskError)
    is_outage = isinstance(error, OSError) and _OUTAGE.search(str(error))
    lost_peer = _LOST_PEER.search(str(error))
    return bool(lost_process or is_outage or lost_peer) or isinstance(error, TransientError | RayActorError)
