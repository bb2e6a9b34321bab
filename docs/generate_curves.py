"""Writes curves/NAME.csv from `rl_results`: each seed's curves of the metrics that an example makes claims on."""

import sys
from pathlib import Path

import rl_service
from rl_service.spec.load import Options, load_experiments, tuned_examples

FOLDER = Path(__file__).with_name("curves")
MOST_POINTS = 50


def write_curves(name: str) -> None:
    [experiment] = load_experiments([name], Options(check=False))
    claimed = experiment.overview.claimed_metrics or ["eval/task_return"]
    curves = rl_service.curves(name).loc[lambda rows: rows["metric"].isin(claimed)]
    points = curves.groupby(["arm", "seed", "metric"])["value"]
    # Counted from the end, so that the last point stays.
    is_kept = points.cumcount(ascending=False) % -(-points.transform("size") // MOST_POINTS) == 0
    FOLDER.mkdir(exist_ok=True)
    columns = ["arm", "seed", "metric", "env_steps", "value"]
    curves.loc[is_kept, columns].to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    for name in sys.argv[1:] or tuned_examples():
        write_curves(name)
