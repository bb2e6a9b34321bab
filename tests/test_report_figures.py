import io
import math

import numpy as np
import pandas as pd
import pytest

from rl_service.errors import InputError
from rl_service.report.build import build_report
from rl_service.report.curves import draw_curves
from rl_service.report.sweep import draw_sweep
from tests.recorded import METRIC, Recorded


def drawn(recorded, draw):
    results = recorded.results()
    return draw(recorded.experiment.overview.figures[0], results, results.arms)


def data_behind(recorded):
    files = build_report(recorded.results()).files
    [name] = [name for name in files if name.startswith("figure1") and name.endswith(".csv")]
    if "table" not in recorded.experiment.overview.figures[0].model_fields_set:
        assert files[name.replace(".csv", ".png")].startswith(b"\x89PNG")
        assert files[name.replace(".csv", ".pdf")].startswith(b"%PDF")
    return pd.read_csv(io.BytesIO(files[name]))


def test_seeds_are_averaged_only_at_steps_where_each_was_measured(tmp_path):
    recorded = Recorded(tmp_path, seeds=2, figures=[{"curves": METRIC}])
    recorded.log("default/seed=0", {10: 1, 60: 6, 100: 10})
    recorded.log("default/seed=1", {20: 4, 60: 4, 100: 4})
    data = data_behind(recorded)[["env_steps", "mean", "stderr"]].to_numpy()
    assert data == pytest.approx(np.array([[60, 5, 1], [100, 7, 3]]))


def test_a_control_with_a_token_budget_is_a_level_and_pretraining_shifts_a_curve(tmp_path):
    variants = {"tuned": {}, "random": {"stop": {"env_steps": 10}}}
    recorded = Recorded(
        tmp_path, variants=variants, figures=[{"curves": METRIC, "shift": {"tuned": 30}, "log_y": True}]
    )
    recorded.finals("tuned", [8]).log("random/seed=0", {5: 1, 10: 2})
    [axis] = drawn(recorded, draw_curves).body.axes
    curve, level = axis.lines
    assert (list(curve.get_xdata()), curve.get_linestyle()) == ([80, 130], "-")
    assert (list(level.get_ydata()), level.get_linestyle()) == ([2, 2], "--")
    assert axis.get_yscale() == "log"


def test_a_sweep_has_a_line_for_each_other_grid_value(tmp_path):
    grid = {"lr": {"grid_search": [0.1, 0.001]}, "num_epochs": {"grid_search": [1, 2]}}
    figures = [{"sweep": "algorithm.lr", "metric": METRIC}]
    recorded = Recorded(tmp_path, variants={"ppo": {"algorithm": grid}, "plain": {}}, figures=figures)
    for name, (trial, _) in recorded.trials.items():
        recorded.log(name, {100: math.prod(trial.point.values())})
    figure = drawn(recorded, draw_sweep).body
    assert [text.get_text() for text in figure.legends[0].texts] == ["ppo/num_epochs=1", "ppo/num_epochs=2", "plain"]
    lines = [container.lines[0].get_xydata().tolist() for container in figure.axes[0].containers]
    assert lines == [[[0.001, 0.001], [0.1, 0.1]], [[0.001, 0.002], [0.1, 0.2]]]
    assert len(data_behind(recorded)) == 5


def test_a_table_combines_variants_and_their_errors(tmp_path):
    columns = {"gain": {"rnd": -1, "random": 1}, "half": {"rnd": 0.5}}
    variants = {f"{game}_{agent}": {} for game in ("tetris", "doom") for agent in ("rnd", "random")}
    figures = [{"table": METRIC, "rows": ["tetris", "doom"], "columns": columns}]
    recorded = Recorded(tmp_path, seeds=2, variants=variants, figures=figures)
    # The standard errors are 3 and 4. One of doom_random's seeds is missing.
    recorded.finals("tetris_rnd", [0, 6]).finals("tetris_random", [6, 14])
    recorded.finals("doom_rnd", [2, 2]).finals("doom_random", [1])
    expected = np.array([[7, 5], [1.5, 1.5], [math.nan, math.nan], [1, 0]])
    assert data_behind(recorded)[["value", "stderr"]].to_numpy() == pytest.approx(expected, nan_ok=True)
    assert "7 ± 5" in build_report(recorded.results()).text


def with_arrays(tmp_path, arrays_of_seed):
    recorded = Recorded(tmp_path, seeds=2, figures=[{"arrays": "stored"}])
    for seed in range(2):
        recorded.log(f"default/seed={seed}", {100: 0}).write_arrays("stored", arrays_of_seed(seed))
    return recorded


@pytest.mark.parametrize("count", [2, 50])
def test_stored_lines_come_from_the_first_seed(tmp_path, count):
    lines = {"kind": "lines", "x": [0, 1, 2], "labels": list(map(str, range(count))), "x_label": "t", "y_label": "w"}
    data = data_behind(with_arrays(tmp_path, lambda seed: lines | {"y": np.arange(3 * count).reshape(3, -1) + seed}))
    assert list(data.query("label == 1")["y"]) == [1, 1 + count, 1 + 2 * count]


def test_stored_paths(tmp_path):
    paths = {"kind": "paths", "xy": [[0, 0], [1, 2], [0, 0], [3, 4]], "path": [0, 0, 1, 1], "group": [5, 5, 7, 7]}
    data = data_behind(with_arrays(tmp_path, lambda seed: paths | {"group_label": "skill"}))
    assert data.query("group == 7")[["x", "y"]].to_numpy().tolist() == [[0, 0], [3, 4]]


def test_stored_maps_are_summed_over_seeds(tmp_path):
    data = data_behind(with_arrays(tmp_path, lambda seed: {"kind": "map", "counts": [[0, 1], [seed, 20]]}))
    assert list(data["count"]) == [0, 2, 1, 40]


@pytest.mark.parametrize(
    ("figure", "message"),
    [
        ({"curves": ["eval/task_retrun"]}, f"Did you mean '{METRIC}'?"),
        ({"sweep": "algorithm.lr", "metric": METRIC}, "no grid varies 'algorithm.lr'"),
        ({"arrays": "paths"}, "no finished trial has stored 'paths'"),
    ],
)
def test_a_figure_without_data_says_why_and_the_report_goes_on(tmp_path, figure, message):
    report = build_report(Recorded(tmp_path, figures=[figure]).finals("default", [1]).results())
    assert message in report.text and "final_values.csv" in report.files


@pytest.mark.parametrize(
    ("figure", "message"),
    [
        ({"title": "x"}, "exactly one of these keys: curves, sweep, arrays, map, table"),
        ({"curves": ["a"], "arrays": "b"}, "exactly one of these keys"),
        ({"curves": ["a"], "logy": True}, "figures.0.logy: unknown setting. Did you mean 'log_y'?"),
        ({"sweep": "algorithm.lr"}, "figures.0.metric: is missing"),
        ({"curves": ["a"], "shift": {"defualt": 1}}, "figures.0.shift.defualt: there is no variant"),
        ({"table": "a", "rows": ["x"], "columns": {"c": {"y": 1}}}, "figures.0.columns.c: there is no variant 'x_y'"),
    ],
)
def test_a_faulty_figure_is_refused_with_its_line(tmp_path, figure, message):
    with pytest.raises(InputError, match=r"spec\.yaml.*\d") as raised:
        Recorded(tmp_path, figures=[figure])
    assert message in str(raised.value)
