"""The Tune Trainable. Its actor is reused from trial to trial, which saves importing Ray and torch again."""

import functools
import gc
import time
import traceback
from contextlib import nullcontext, suppress
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError, RayError, RayTaskError

from rl_service import ray_internals
from rl_service.errors import TransientError
from rl_service.store.location import redact

# How often a trial reports to the driver, and so how soon it can be stopped.
_SLICE_S = 1.0
_WAIT_FOR_OUTPUT_S = 600
# torch reports a lost Learner, and pyarrow an unreachable bucket, in plain RuntimeErrors and OSErrors.
_SIGNS_OF_A_LOST_PEER = ("gloo/transport", "by peer", "NCCL", "NETWORK_CONNECTION", "SERVICE_UNAVAILABLE", "SLOW_DOWN")


class Ticket:
    """What Tune passes to a trial: a reference, since Tune copies and writes down its configs many times."""

    def __init__(self, index: int, job: Any, bundles: list[dict[str, float]]) -> None:
        self.index, self.bundles, self.ranked_by = index, bundles, job.ranked_by
        self.reference = ray.put((job.trial, job.folder))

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
        self.training: Any = None
        self.training_class = _training_class()
        self.ranked_by = getattr(config["ticket"], "ranked_by", None)
        self.trial, self.folder = ray.get(config["ticket"].reference)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self.training is None:
                self._start()
            finished = self.training.train_for(_SLICE_S)
        except Exception as error:
            if _is_transient(error):
                self._close()
                self._wait_for_output()
                raise
            return {"done": True, "error": self._fail(error)}
        rows = self.training.rows
        result = {
            "done": finished,
            "env_steps": self.training.env_steps,
            "share_done": self.training.share_done,
            "latest": {name: value for row in rows for name, value in row.items()},
            "scores": [(row["env_steps"], row[self.ranked_by]) for row in rows if self.ranked_by in row],
        }
        if finished:
            self._close()
        return result

    def cleanup(self) -> None:
        """Tune stops an unfinished trial through this. The driver knows why, so it is the one to set the state."""
        if self.training:
            with suppress(Exception):
                self.training.checkpoint()
            self._close()

    def _start(self) -> None:
        if not self.folder.exists():
            node = ray.util.get_node_ip_address()
            raise FileNotFoundError(f"node {node} does not see {self.folder.root}. Every node needs the same output.")
        (self.folder.artifacts / "error.txt").delete()
        on_one_machine = self.trial.settings.resources.num_learners and ray.util.get_node_ip_address() == "127.0.0.1"
        with ray_internals.learners_meeting_in_a_file() if on_one_machine else nullcontext():
            self.training = self.training_class(self.trial, self.folder)
        self.training.restore()

    def _fail(self, error: Exception) -> str:
        cause = error.cause if isinstance(error, RayTaskError) else error
        message = redact(f"{type(cause).__name__}: {' '.join(str(cause).split())}")
        details = redact(traceback.format_exc()).encode()
        with suppress(OSError):
            if self.folder.exists():
                (self.folder.artifacts / "error.txt").write_bytes(details)
            if self.training:
                self.training.write("failed", message)
        self._close()
        return message

    def _wait_for_output(self) -> None:
        """Retries are few, and an outage of the bucket would use them all up in seconds."""
        deadline = time.monotonic() + _WAIT_FOR_OUTPUT_S
        while time.monotonic() < deadline:
            with suppress(OSError):
                self.folder.exists()
                return
            time.sleep(2)

    def _close(self) -> None:
        training, self.training = self.training, None
        if training:
            with suppress(Exception):
                training.close()
        del training
        # Replay is held in reference cycles, and the next trial needs its memory.
        gc.collect()


def _is_transient(error: Exception) -> bool:
    """A lost process is worth another try. A fault in the trial's own code would only happen again."""
    lost_process = isinstance(error, RayError) and not isinstance(error, RayTaskError)
    lost_peer = any(sign in str(error) for sign in _SIGNS_OF_A_LOST_PEER)
    return lost_process or lost_peer or isinstance(error, TransientError | RayActorError)
