"""Refuses trials that could never be placed, since Tune would wait for them for ever."""

import os
from dataclasses import dataclass

import psutil

from rl_service.errors import InputError
from rl_service.spec.needs import needs_of
from rl_service.spec.trial import Trial

_GIB = 2**30
_CPU_SETTINGS = "resources.num_env_runners or num_learners, or give num_cpus_per_env_runner and the like a fraction"


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    memory: float


def this_machine(num_cpus: int | None) -> Machine:
    import torch

    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Machine(num_cpus or usable, torch.cuda.device_count(), psutil.virtual_memory().total)


def cluster_machines() -> list[Machine]:
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [
        Machine(r.get("CPU", 0), r.get("GPU", 0), r.get("memory", 0) + r.get("object_store_memory", 0))
        for r in resources
    ]


def misfit(trial: Trial, machines: list[Machine]) -> str | None:
    """Why the trial cannot run on these machines, or None if it can."""
    needs = needs_of(trial)
    name, place = f"{trial.spec}: {trial.arm}", "this machine" if len(machines) == 1 else "the cluster"
    if needs.total("GPU") > (gpus := sum(machine.gpus for machine in machines)):
        return (
            f"{name} needs {needs.total('GPU'):g} GPUs, and {place} has {gpus:g}. Lower resources.num_gpus_per_learner."
        )
    if not _can_pack(needs.bundles, machines):
        cpus = " + ".join(f"{machine.cpus:g}" for machine in machines)
        return f"{name} needs {needs.total('CPU'):g} CPUs, and {place} has {cpus}. Lower {_CPU_SETTINGS}."
    memories = [machine.memory for machine in machines]
    if needs.bytes > (memory := sum(memories) if len(needs.bundles) > 1 else max(memories)):
        largest = max(needs.memory, key=needs.memory.__getitem__)
        sizes = f"about {needs.bytes / _GIB:,.1f} GiB of memory, and {place} has {memory / _GIB:.1f}"
        return f"{name} needs {sizes}. Lower {largest}."
    return None


def check_fit(trials: list[Trial], machines: list[Machine]) -> None:
    for trial in {(t.spec, t.arm): t for t in trials}.values():
        if reason := misfit(trial, machines):
            raise InputError(reason)


def most_at_once(trials: list[Trial], machine: Machine) -> int:
    """Ray counts CPUs but not memory, and full replay buffers side by side could exhaust it."""
    largest = max(needs_of(trial).bytes for trial in {(t.spec, t.arm): t for t in trials}.values())
    return max(1, int(machine.memory // largest))


def _can_pack(bundles: list[dict[str, float]], machines: list[Machine]) -> bool:
    free = [[machine.gpus, machine.cpus] for machine in machines]
    for gpus, cpus in sorted(((b.get("GPU", 0), b["CPU"]) for b in bundles), reverse=True):
        room = min((f for f in free if f[0] >= gpus - 1e-9 and f[1] >= cpus - 1e-9), default=None)
        if room is None:
            return False
        room[:] = room[0] - gpus, room[1] - cpus
    return True
