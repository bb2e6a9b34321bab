"""`compare`, `curves`, LaTeX, and the options of figures, on made-up results."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rl_service
from rl_service.report.aggregate import pooled_interquartile_mean, probability_of_improvement
from rl_service.report.build import build_report
from rl_service.report.curves import draw_curves
from rl_service.report.text import Table
from tests.recorded import METRIC, Recorded

TWO_METHODS = {"variants": {"plain": {}, "curious": {"rewards": {"task": {}, "count": {}}}}, "seeds": 2}


def written(text, name):
    return pd.read_csv(Path(re.search(r"Comparison: (.*)/report.html", text)[1], name))


def test_two_specs_and_a_run_are_compared_with_the_settings_that_differ(tmp_path, run_here):
    Recorded(tmp_path, "slow", seeds=2).finals("default", [1, 3])
    fast = Recorded(tmp_path, "fast", seeds=2, algorithm={"name": "ppo", "lr": 0.01}).finals("default", [5, 9])
    text = run_here("compare", "slow.yaml", "fast", fast.trials["default/seed=1"][1].root)
    assert re.search(r"95% interval +algorithm.lr\n +slow .* 2 ± 1 .* 0.0003\n +fast .* 7 ± 2 .* 0.01\n", text)
    assert list(written(text, "comparison.csv")["mean"]) == [2, 7, 9]
    assert list(written(text, "figure.csv")["mean"]) == [0, 2, 0, 7, 0, 9]
    [folder] = (tmp_path / "rl_results/comparisons").iterdir()
    assert r"slow & 100 & 2 & 2 $\pm$ 1 & {}[$-$10.71, 14.71] & 0.0003 \\" in (folder / "comparison.tex").read_text()
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    for arguments, message in {
        ("slow", "nothing"): "no spec file or tuned example",
        ("slow", "--metric", "eval/task_retrun"): "Did you mean 'eval/task_return'",
        ("slow", "fast", "--bounds", "CartPole-v1=0,1"): "--bounds has no effect",
    }.items():
        assert message in run_here("compare", *arguments, expect=2)


def test_across_envs_scores_are_normalised_and_pooled(tmp_path, run_here):
    Recorded(tmp_path, "pole", **TWO_METHODS).finals("plain", [0, 20]).finals("curious", [60, 100])
    car = Recorded(tmp_path, "car", env={"id": "MountainCar-v0"}, **TWO_METHODS)
    car.finals("plain", [-200, -150]).finals("curious", [-150, -100])
    text = run_here("compare", "pole", "car")
    # The middle two of 0.5, 0.6, 1, 1, and of 0, 0, 0.2, 0.5.
    scores = written(text, "aggregate.csv").set_index("method")["interquartile mean"]
    assert dict(scores) == pytest.approx({"curious": 0.8, "plain": 0.1})
    # It wins all 4 pairs of seeds in one env, and 3 with 1 tie in the other.
    assert written(text, "improvement.csv").iloc[0, :3].tolist() == ["curious", "plain", (1 + 3.5 / 4) / 2]

    text = run_here("compare", "pole", "car", "--bounds", "CartPole-v1=0,200", "--bounds", "MountainCar-v0=-200,0")
    assert written(text, "aggregate.csv")["interquartile mean"][0] == pytest.approx((0.3 + 0.5) / 2)

    car.log("plain/seed=1", {50: 0.0}, "failed")
    text = run_here("compare", "pole", "car")
    assert "Left out of the scores across envs: pole: plain, car: plain." in text and "improvement" not in text


def test_specs_without_variants_are_matched_across_envs_by_their_algorithm(tmp_path, run_here):
    names = []
    for env in ("CartPole-v1", "Acrobot-v1"):
        for algorithm, value in (("ppo", 1), ("dqn", 2)):
            names.append(f"{algorithm}_{env}")
            Recorded(tmp_path, names[-1], env={"id": env}, algorithm={"name": algorithm}).finals("default", [value])
    scores = written(run_here("compare", *names), "aggregate.csv")
    assert list(scores["method"]) == ["dqn with task", "ppo with task"] and scores["low"].isna().all()


@pytest.mark.parametrize("seed", range(3))
def test_the_aggregates_agree_with_scipy(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 3, 7)).round(1) + [[[0], [5], [-5]]]  # noqa: RUF005

    def pooled(*envs, axis=-1):
        return stats.trim_mean(np.concatenate(envs, axis), 0.25, axis)

    ours = pooled_interquartile_mean(list(first))
    theirs = stats.bootstrap(list(first), pooled, method="percentile", rng=0).confidence_interval
    assert ours.value == pytest.approx(pooled(*first)) and ours[1:] == pytest.approx(theirs, abs=0.06)
    chance = np.mean([stats.mannwhitneyu(x, y).statistic / 49 for x, y in zip(first, second, strict=True)])
    found = probability_of_improvement(list(first), list(second))
    assert found.value == pytest.approx(chance) and found.low < chance < found.high


def test_an_env_with_more_seeds_does_not_count_for_more():
    assert pooled_interquartile_mean([np.zeros(2), np.ones(10)]).value == pytest.approx(0.5)


def test_names_stay_text_in_latex():
    latex = Table("50%\n\\end{document}", ["a_b"], [[r"[x] \input{y} & $1 <"]]).as_latex().splitlines()
    assert latex[0] == r"% 50% \end{document}" and latex[3] == r"a\_b \\"
    assert latex[5] == r"{}[x] \textbackslash{}input\{y\} \& \$1 \textless{} \\"


def test_curves_are_tidy_and_end_at_the_stop(tmp_path):
    recorded = Recorded(tmp_path, seeds=3, algorithm={"name": "ppo", "lr": {"grid_search": [0.1]}})
    recorded.log("default/lr=0.1/seed=0", {50: {"loss/value": 3}, 100: 1.0, 5000: 2.0})
    recorded.log("default/lr=0.1/seed=1", {50: 4.0}, "running")
    curves = rl_service.curves(recorded.spec, output=recorded.output.path)
    assert curves.drop(columns=["spec", "variant", "arm"]).to_numpy().tolist() == [
        [0, 0.1, "finished", METRIC, 100, 1],
        [0, 0.1, "finished", "loss/value", 50, 3],
        [1, 0.1, "running", METRIC, 50, 4],
    ]


def test_a_figure_takes_its_words_and_smoothing_from_the_spec(tmp_path):
    words = {"title": "Cost in $", "x_label": "Steps", "y_label": "Return", "legend": {"default": "PPO"}}
    recorded = Recorded(tmp_path, figures=[{"curves": METRIC, "smoothing": 2} | words])
    recorded.log("default/seed=0", {25: 0.0, 50: 4.0, 100: 2.0})
    results, [settings] = recorded.results(), recorded.experiment.overview.figures
    drawing = draw_curves(settings, results, results.arms).labelled(settings)
    figure, [axis] = drawing.body, drawing.axes
    assert (figure.get_suptitle(), axis.get_xlabel(), axis.get_ylabel()) == (r"Cost in \$", "Steps", "Return")
    assert [text.get_text() for text in figure.legends[0].texts] == ["PPO"]
    assert list(axis.lines[0].get_ydata()) == [0, 2, 3] and "trailing mean of up to 2" in drawing.caption


def test_a_sparse_task_gets_solved_seeds_first_successes_shares_and_the_chosen_skill(tmp_path, run_here):
    recorded = Recorded(tmp_path, seeds=3, rewards={"task": {}, "count": {}})
    for seed, (first, final) in enumerate([(20, 1.0), (60, 0.2), (None, 0.0)]):
        rows = {step: {"episode/success": 0.1 * (step == first), "share/count": 0.5} for step in (20, 60)}
        last = {METRIC: final, "eval/success": final, "exploration/states": 7}
        recorded.log(f"default/seed={seed}", rows | {100: last | {"diayn/chosen_skill": 2, "diayn/skills_tie": seed}})
    text = run_here("report", recorded.spec)
    assert re.search(r"default +1 of 3 +60 +20  60  -\n", text)
    assert "seed=0: `skill: best` chose skill 2.\n" in text and "skill 2, only because all skills tied" in text
    files = build_report(recorded.results()).files
    assert b"1 of 3 & 60" in files["success.tex"]
    drawn = [set(pd.read_csv(io.BytesIO(files[name]))["metric"]) for name in files if re.match(r"figure.*csv", name)]
    assert drawn == [{METRIC, "exploration/states"}, {"share/count"}]


def test_a_map_sums_the_visits_of_seeds_over_two_dimensions(tmp_path, run_here):
    recorded = Recorded(tmp_path, seeds=2, figures=[{"map": [2, 0]}])
    for seed, points in enumerate([[[0, 9, 1, 9], [2, 9, 1, 9]], [[0, 8, 1, 8], [1, 9, 3, 9]]]):
        cells = {"kind": "cells", "points": points, "visits": [1 + seed, 10]}
        recorded.log(f"default/seed={seed}", {100: 1.0}).write_arrays("cells", cells)
    data = pd.read_csv(io.BytesIO(build_report(recorded.results()).files["figure1-where_the_agent_has_been.csv"]))
    assert data.query("count > 0")[["x", "y", "count"]].to_numpy().tolist() == [[1, 0, 3], [3, 1, 10], [1, 2, 10]]
    text = run_here("validate", recorded.spec, "--set", "figures=[{map: [0, 4]}]", expect=2)
    assert "keeps 4 of the observation's numbers" in text
