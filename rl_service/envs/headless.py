"""Lets MuJoCo render on a machine without a display."""

import ctypes
import functools
import importlib
import os
import sys
from contextlib import suppress


@functools.cache
def load_triton_first() -> None:
    """Exporting a policy imports triton, whose LLVM crashes the process if Mesa has loaded its own to render.

    Call it before building any env that may render.
    """
    with suppress(ImportError):
        importlib.import_module("triton")


def prefer_egl() -> None:
    """Must run before `mujoco` is imported, which is when it reads MUJOCO_GL."""
    decided = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    if sys.platform != "linux" or any(os.environ.get(name) for name in decided):
        return
    try:
        ctypes.CDLL("libEGL.so.1")
    except OSError:
        # Asking for a missing EGL would make the import itself fail, even if nothing is ever rendered.
        return
    os.environ["MUJOCO_GL"] = "egl"
