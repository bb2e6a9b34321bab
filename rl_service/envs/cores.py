"""How many cores this process may use to step its envs."""

import os

PER_CPU = "RL_SERVICE_CORES_PER_CPU"
"""The variable by which a launch tells its workers how many cores there are for each CPU that trials reserve."""
_reserved = 1.0


def reserve(num_cpus: float) -> None:
    """Says how many CPUs Ray has set aside for this process."""
    global _reserved
    _reserved = num_cpus


def available() -> int:
    return max(1, int(_reserved * float(os.environ.get(PER_CPU, 1))))
