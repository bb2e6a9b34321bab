"""Races `rl-service tune`, MLflow included, against its peers on pinned cores: `make bench`."""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from benchmarks.trials import print_header, print_row, write_spec
from benchmarks.workloads import WORKLOADS, Workload
from rl_service.policy.config import config_of
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location

type Result = dict[str, float]
_ROOT = Path(__file__).parents[1]
_OLDER_PEERS, _OLDER_PYTHON = ("sample_factory", "rlexplore"), _ROOT / ".venv-peers/bin/python"


def run_pinned(
    arguments: list[str], folder: str, workload: Workload, python: object = sys.executable
) -> tuple[str, int]:
    """Returns the output, and the peak memory of the whole process tree with shared pages counted once."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-workload.num_cores :]))
    environment = os.environ | {"PYTHONPATH": str(_ROOT), "HOME": folder, "OMP_NUM_THREADS": "1"}
    # Peers take a GPU unasked.
    environment |= {} if workload.num_gpus else {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = ["taskset", "--cpu-list", cores, str(python), "-m", *arguments]
        process, peak = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=errors), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
            time.sleep(2)
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} failed:\n{output.read()[-2000:]}{errors.read()[-3000:]}")
        return output.read(), peak


def run_ours(workload: Workload, changes: dict[str, object]) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        write_spec(scratch, workload.spec(**changes), "race")
        command = ["rl_service.cli", "tune", "race.yaml", "--output", scratch, "--num-cpus", str(workload.num_cores)]
        _, peak = run_pinned(command, scratch, workload)
        [record] = Path(scratch).glob("race/*/trial.json")
        folder = TrialFolder(Location.of(record.parent))
        # By the clock between two rows, so that Tune, MLflow and the folder's files are all paid for.
        # The last row is left out, because it includes the evaluation.
        first, *_, last, _ = (row for row in folder.rows() if row["env_steps"] >= workload.warm_up_steps)
        module = config_of(folder.trial()).rl_module_spec.build()
    steps = last["env_steps"] - first["env_steps"]
    return {
        "steps_per_s": steps / (last["time"] - first["time"]),
        "updates_per_step": (last["perf/updates"] - first["perf/updates"]) / steps,
        "num_weights": sum(p.numel() for p in module.parameters() if p.requires_grad and p.dim()),
        "peak_bytes": peak,
    }


def run_peer(peer: str, name: str) -> Result:
    module, python = ("older_peers", _OLDER_PYTHON) if peer in _OLDER_PEERS else ("peers", sys.executable)
    with tempfile.TemporaryDirectory() as scratch:
        output, peak = run_pinned([f"benchmarks.{module}", peer, name], scratch, WORKLOADS[name], python)
    return json.loads(output.splitlines()[-1]) | {"peak_bytes": peak}


def print_rows(name: str, results: dict[str, list[Result]]) -> None:
    """A peer's ratio is the median over rounds of our speed over its speed in the same round."""
    ours = results["ours"]
    for entry, runs in results.items():
        speeds = [run["steps_per_s"] for run in runs]
        ratio = statistics.median(our["steps_per_s"] / speed for our, speed in zip(ours, speeds, strict=True))
        work = {key: runs[0][key] / ours[0][key] for key in ("num_weights", "updates_per_step")}
        unequal = [f"{key} x{share:.2f}" for key, share in work.items() if abs(share - 1) > 0.01]
        cells = [name, entry, f"{statistics.median(speeds):,.0f}", f"{min(speeds):,.0f} to {max(speeds):,.0f}"]
        cells += [
            f"{ratio:.2f}",
            f"{max(run['peak_bytes'] for run in runs) / 2**20:,.0f}",
            ", ".join(unequal) or "equal",
        ]
        print_row(*cells)


def print_limit(name: str, ours: list[Result]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        limit = float(run_pinned(["benchmarks.limit", name], scratch, WORKLOADS[name])[0].splitlines()[-1])
    share = statistics.median(run["steps_per_s"] for run in ours) / limit
    print_row(name, "the env and the products alone", f"{limit:,.0f}", "", f"{share:.2f}", "", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["sb3", "sbx", "rllib", "rejax", *_OLDER_PEERS])
    arguments = parser.parse_args()
    installed = {name: importlib.util.find_spec(name) for name in ("sbx", "rejax")}
    installed |= dict.fromkeys(_OLDER_PEERS, _OLDER_PYTHON.exists())
    if missing := [peer for peer in arguments.peers if not installed.get(peer, True)]:
        parser.error(f"not installed: {', '.join(missing)}. `make bench` installs every peer, and --peers picks some.")
    print_header("Workload", "Entry", "Env steps/s", "Range", "Ours / entry", "Peak MiB", "Work against ours")
    possible = [name for name, workload in WORKLOADS.items() if workload.num_gpus <= torch.cuda.device_count()]
    for name in arguments.workloads or possible:
        workload, results = WORKLOADS[name], defaultdict(list)
        for _ in range(arguments.rounds):
            results["ours"].append(run_ours(workload, {}))
            for peer in filter(arguments.peers.__contains__, workload.peers):
                results[peer].append(run_peer(peer, name))
            for variant, changes in workload.our_variants.items():
                results[f"ours, {variant}"].append(run_ours(workload, changes))
        print_rows(name, results)
        if not workload.num_gpus and workload.num_cores == 1:
            print_limit(name, results["ours"])


if __name__ == "__main__":
    main()
