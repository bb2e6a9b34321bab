"""Readies any process of a trial: main, runner or Learner."""

import ctypes
import platform
import random

import numpy as np
import torch

from rl_service import plugins, ray_internals
from rl_service.envs import cores

# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes.
_MALLOC_OPTIONS = {-1: 256 * 2**20, -3: 32 * 2**20}


def prepare_process(files: plugins.Bundle, seed: int, num_cpus: float) -> None:
    ray_internals.outlast_sigterm()
    plugins.activate(files)
    cores.reserve(num_cpus)
    torch.set_num_threads(max(1, int(num_cpus)))
    # Adam's moments for idle weights decay into denormal numbers, on which processors are very slow.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each layer's activations back to the system, and fault their pages in again at every update.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    torch.manual_seed(seed)
    # For users' envs that draw from the global generators.
    random.seed(seed)
    np.random.seed(seed)
