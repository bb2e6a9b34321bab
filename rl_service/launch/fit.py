"""Refuses trials that could never be placed, since Tune would wait for them for ever."""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

from rl_service import ray_internals
from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.spec.needs import needs_of
from rl_service.spec.trial import Trial

type Bundles = list[dict[str, float]]
_GIB = 2**30
_CPU_SETTINGS = "resources.num_env_runners or num_learners, or give num_cpus_per_env_runner and the like a fraction"


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    memory: float


class Misfit(NamedTuple):
    problem: str
    settings_to_lower: str


def this_machine(num_cpus: int | None) -> Machine:
    import torch

    allowed_cpus, memory = ray_internals.container_limits()
    usable = min(os.process_cpu_count() or 1, allowed_cpus or math.inf)
    return Machine(num_cpus or max(1, int(usable)), torch.cuda.device_count(), memory)


def cluster_machines() -> list[Machine]:
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(r.get("CPU", 0), r.get("GPU", 0), r.get("memory", 0)) for r in resources]


def one_of_each_arm(trials: list[Trial]) -> list[Trial]:
    return list({(trial.spec, trial.arm): trial for trial in trials}.values())


def bundles_with_memory(trial: Trial) -> Bundles:
    """Memory is reserved where replay lives. In whole GiB, so that trials of like size can reuse one process."""
    needs = needs_of(trial)
    bundles, learners = [dict(bundle) for bundle in needs.bundles], trial.settings.resources.num_learners
    holders = bundles[-learners:] if learners else bundles[:1]
    if share := needs.bytes // len(holders) // _GIB * _GIB:
        for bundle in holders:
            bundle["memory"] = share
    return bundles


def misfit(trial: Trial, machines: list[Machine]) -> Misfit | None:
    """Why the trial cannot run on these machines, or None if it can."""
    needs, alone = needs_of(trial), len(machines) == 1

    def lacking(wanted: str, amounts: list[float], settings: str) -> Misfit:
        there = f"this machine has {sum(amounts):.4g}"
        if not alone:
            there = f"the cluster has {sum(amounts):.4g}, with at most {max(amounts):.4g} on one node"
        return Misfit(redact(f"{trial.spec}: {trial.arm} needs {wanted}, and {there}."), settings)

    if needs.total("GPU") > sum(gpus := [machine.gpus for machine in machines]):
        return lacking(f"{needs.total('GPU'):g} GPUs", gpus, "resources.num_gpus_per_learner")
    if not _can_pack(needs.bundles, machines):
        return lacking(f"{needs.total('CPU'):g} CPUs", [machine.cpus for machine in machines], _CPU_SETTINGS)
    memories = [machine.memory for machine in machines]
    if needs.bytes > sum(memories) or not _can_pack(bundles_with_memory(trial), machines):
        largest = max(needs.memory, key=needs.memory.__getitem__)
        return lacking(f"about {needs.bytes / _GIB:,.1f} GiB of memory", [m / _GIB for m in memories], largest)
    return None


def check_fit(trials: list[Trial], machines: list[Machine]) -> None:
    for trial in one_of_each_arm(trials):
        if found := misfit(trial, machines):
            raise InputError(f"{found.problem} Lower {found.settings_to_lower}.")


def most_at_once(trials: list[Trial], machine: Machine) -> int:
    """Ray counts CPUs but not memory, and full replay buffers side by side could exhaust it."""
    needs = [needs_of(trial) for trial in one_of_each_arm(trials)]
    by_memory = machine.memory / max(need.bytes for need in needs)
    by_cpus = machine.cpus / min(need.total("CPU") for need in needs)
    return max(1, int(min(by_memory, by_cpus) + 1e-9))


def _can_pack(bundles: Bundles, machines: list[Machine]) -> bool:
    free = [[machine.gpus, machine.cpus, machine.memory] for machine in machines]
    for wanted in sorted(([b.get("GPU", 0), b["CPU"], b.get("memory", 0)] for b in bundles), reverse=True):
        room = min((f for f in free if all(a >= b - 1e-9 for a, b in zip(f, wanted, strict=True))), default=None)
        if room is None:
            return False
        room[:] = [a - b for a, b in zip(room, wanted, strict=True)]
    return True
