"""`ray start` for a worker node that stays on 127.0.0.1. Used by local.py.

The variable that keeps Ray on loopback also makes `ray start` refuse to join a cluster. This lifts the refusal.
"""

from types import SimpleNamespace

from ray._private import ray_constants
from ray.scripts import scripts

if __name__ == "__main__":
    scripts.ray_constants = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
