import io
import math

import pandas as pd
import pytest

import rl_service
from rl_service.api.experiments import report_experiments
from rl_service.errors import InputError
from rl_service.report.build import build_report
from rl_service.report.claims import judge_claims
from rl_service.report.tables import episodes_table, rank
from rl_service.spec.load import Options, load_experiments
from rl_service.tracking.store import Tracking
from tests.recorded import METRIC, Recorded

TWO_ARMS = {"seeds": 3, "variants": {"ours": {}, "theirs": {}}}
ROUNDS_OF_64 = {"name": "ppo", "train_batch_size": 64}
LR_GRID = {"name": "ppo", "lr": {"grid_search": [0.001, 0.01, 0.1]}}


def table(report, name):
    return pd.read_csv(io.BytesIO(report.files[name]))


def verdict_of(recorded):
    [verdict] = judge_claims(recorded.results())
    return verdict


def test_final_values_list_each_seed_with_the_right_interval(tmp_path):
    recorded = Recorded(tmp_path, variants={"one": {}, "three": {"seeds": 3}, "twelve": {"seeds": 12}})
    recorded.finals("one", [7]).finals("three", [2, 4, 6]).finals("twelve", [*range(1, 12), 1134])
    report = build_report(recorded.results())
    finals = table(report, "final_values.csv").set_index("arm")
    assert finals.loc["one", ["low", "high"]].isna().all()
    three = finals.loc["three", ["seed_0", "seed_1", "seed_2", "mean", "low", "high"]]
    assert list(three) == pytest.approx([2, 4, 6, 4, -0.968, 8.968], abs=1e-3)
    assert list(finals.loc["twelve", ["mean", "iqm", "interval"]]) == [100, 6.5, "bootstrap"]
    assert finals.loc["twelve", "low"] < 6.5 < finals.loc["twelve", "high"] < 100
    assert "[-0.9683, 8.968]" in report.text


def test_trials_that_did_not_finish_are_named_and_not_averaged(tmp_path):
    recorded = Recorded(tmp_path, seeds=7, claims=[{"metric": METRIC, "above": 0}], scheduler={}).finals(
        "default", [1, 3]
    )
    recorded.log("default/seed=2", {50: 900}, "failed", "ValueError: out of fuel")
    recorded.log("default/seed=3", {50: 900}, "stopped early")
    recorded.log("default/seed=4", {50: 900}, "interrupted")
    recorded.log("default/seed=5", {50: 900}, "finished")
    report = build_report(recorded.results())
    assert list(table(report, "final_values.csv").loc[0, ["mean", "seeds", "planned_seeds"]]) == [2, 2, 7]
    assert table(report, "trials.csv")[METRIC].mean() == 2
    assert list(table(report, "figure1-learning_curves.csv").query("state == 'finished'")["mean"]) == [0, 2]
    for words in ("2 of 7", "out of fuel", "stopped early", "interrupted", "short of its budget", "waiting"):
        assert words in report.text and words in report.files["report.html"].decode()
    assert [verdict.outcome for verdict in report.verdicts] == ["no data"]


def test_values_are_read_where_a_run_with_this_stop_ends(tmp_path):
    recorded = Recorded(tmp_path, algorithm=ROUNDS_OF_64)
    recorded.log("default/seed=0", {64: {METRIC: 1, "eval/old": 7}, 128: 2, 256: 3})
    [result] = recorded.results().trials
    assert (result.env_steps, result.value(METRIC), result.value("eval/old")) == (128, 2, None)


@pytest.mark.parametrize("claim", [{}, {"by_env_steps": 200}, {"metric": "eval/time"}])
def test_a_value_from_another_step_settles_no_claim(tmp_path, claim):
    stop = {"env_steps": 256 if claim else 128}
    recorded = Recorded(tmp_path, algorithm=ROUNDS_OF_64, stop=stop, claims=[{"metric": METRIC, "above": 0} | claim])
    recorded.log("default/seed=0", {64: {METRIC: 1, "eval/time": 1}, 256: 3})
    assert verdict_of(recorded).outcome == "no data"


def test_a_metric_of_some_episodes_says_how_many(tmp_path):
    recorded = Recorded(tmp_path, seeds=2, claims=[{"metric": "eval/time", "below": 5}])
    recorded.log("default/seed=0", {100: {"eval/time": 2, "episodes_with/eval/time": 3}})
    recorded.log("default/seed=1", {100: {"eval/time": 4}})
    report = build_report(recorded.results())
    assert list(table(report, "final_values.csv")["over"]) == ["13 of 20 episodes"]
    assert report.text.count("13 of 20 episodes") == 2


def test_the_interval_of_a_rate_stays_within_0_and_1(tmp_path):
    report = build_report(Recorded(tmp_path, seeds=3).finals("default", [0.2, 1, 0.9]).results())
    assert list(table(report, "final_values.csv").loc[0, ["low", "high"]]) == [0, 1]


def test_the_table_of_episodes_counts_them_and_gives_a_share_wilsons_interval():
    episodes = pd.DataFrame({"success": [1.0] * 9 + [0.0], "time": [3.0] * 9 + [math.nan]})
    episodes.attrs = {"run": "r", "explore": False}
    success, time = episodes_table(episodes).rows
    # (0.9 + z^2 / 20 -+ z sqrt(0.009 + z^2 / 400)) / (1 + z^2 / 10), with z = 1.96.
    assert (success[2], success[-1], time[-1]) == ("[0.5958, 0.9821]", "10 of 10", "9 of 10")


def test_a_step_logged_twice_has_one_value(tmp_path):
    recorded = Recorded(tmp_path)
    folder = recorded.log("default/seed=0", {100: 0})
    folder.write_rows(
        [{"env_steps": s, "time": 0, METRIC: v} for s, v in [(20, 1), (60, 9), (40, 2), (60, 3), (100, 4)]]
    )
    steps, values = recorded.results().trials[0].series[METRIC]
    assert (list(steps), list(values)) == ([20, 40, 60, 100], [1, 2, 3, 4])


def test_a_trial_of_many_runs_brings_its_own_standard_error(tmp_path):
    online = {"env": {"id": "rl_service/SlipperyMaze-v0"}, "algorithm": {"name": "q_learning"}}
    recorded = Recorded(tmp_path, stop={"episodes": 5}, **online)
    rows = {
        70: {"episode/length": 30, "episode/length_stderr": 2},
        90: {"episode/length": 10, "episode/length_stderr": 1},
    }
    recorded.log("default/seed=0", rows)
    report = build_report(recorded.results())
    [final] = table(report, "final_values.csv")[["env_steps", "mean", "stderr", "low"]].to_numpy()
    assert final == pytest.approx([90, 10, 1, 8.04], abs=1e-3)
    assert list(table(report, "figure1-learning_curves.csv")["stderr"]) == [2, 1]


@pytest.mark.parametrize(
    ("claim", "outcome"),
    [
        ({"above": 5}, "holds"),
        ({"above": 5.1}, "fails"),
        ({"above": 4, "below": 4.9}, "fails"),
        ({"above": 4.5, "seeds": "all"}, "fails"),
        ({"above": 4.5, "seeds": 2}, "holds"),
        ({"above": 0, "seeds": 4}, "fails"),
        ({"above": "theirs", "times": 2.5}, "holds"),
        ({"above": "theirs", "times": 2.6}, "fails"),
        ({"below": "theirs"}, "fails"),
        # The differences are 3 ± 2.3, 1 ± 4.1 and -1 ± 6.6.
        ({"above": "theirs", "beyond_noise": True}, "holds"),
        ({"above": "theirs", "times": 2, "beyond_noise": True}, "fails"),
        ({"below": "theirs", "times": 3, "beyond_noise": True}, "fails"),
        ({"variant": "theirs", "below": "ours", "beyond_noise": True}, "holds"),
        ({"below": 0, "by_env_steps": 99}, "holds"),
        ({"below": 0, "by_env_steps": 49}, "no data"),
    ],
)
def test_claims(tmp_path, claim, outcome):
    recorded = Recorded(tmp_path, claims=[{"metric": METRIC, "variant": "ours"} | claim], **TWO_ARMS)
    assert verdict_of(recorded.finals("ours", [4, 5, 6]).finals("theirs", [1, 2, 3])).outcome == outcome


@pytest.mark.parametrize(
    ("claim", "outcome"), [({"times": 5}, "holds"), ({"times": 6}, "fails"), ({"beyond_noise": True}, "no data")]
)
def test_a_claim_compares_two_metrics_of_one_seed(tmp_path, claim, outcome):
    claim = claim | {"metric": "a/cells", "variant": "ours", "above": "theirs", "other_metric": "b/cells"}
    recorded = Recorded(tmp_path, claims=[claim], **TWO_ARMS | {"seeds": 1})
    recorded.log("ours/seed=0", {100: {METRIC: 0, "a/cells": 20}})
    recorded.log("theirs/seed=0", {100: {METRIC: 0, "b/cells": 4}})
    verdict = verdict_of(recorded)
    assert verdict.outcome == outcome and "theirs's b/cells" in verdict.statement


def test_a_claim_between_variants_shows_the_welch_interval(tmp_path):
    recorded = Recorded(tmp_path, claims=[{"metric": METRIC, "variant": "ours", "above": "theirs"}], **TWO_ARMS)
    verdict = verdict_of(recorded.finals("ours", [4, 5, 6]).finals("theirs", [1, 2, 3]))
    assert "difference 3, 95% Welch interval [0.733, 5.267]" in verdict.evidence


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_seed_that_diverged_fails_the_claim(tmp_path, value):
    recorded = Recorded(tmp_path, seeds=2, claims=[{"metric": METRIC, "above": -1}]).finals("default", [5, value])
    assert [verdict.outcome for verdict in build_report(recorded.results()).verdicts] == ["fails"]


def test_a_claim_on_an_unknown_metric_names_the_choices(tmp_path):
    verdict = verdict_of(Recorded(tmp_path, claims=[{"metric": "eval/return", "above": 0}]).finals("default", [1]))
    assert verdict.outcome == "no data"
    assert f"Did you mean '{METRIC}'?" in verdict.evidence


@pytest.mark.parametrize(
    ("where", "outcome"),
    [
        ({"algorithm.lr": 0.01}, "holds"),
        ({"algorithm.lr": 0.1}, "fails"),
        ({"algorithm.lr": 7}, "no data"),
        ({}, "no data"),
    ],
)
def test_where_picks_the_grid_point(tmp_path, where, outcome):
    claims = [{"metric": METRIC, "variant": "ours", "above": "theirs", "where": where}]
    recorded = Recorded(tmp_path, variants={"ours": {"algorithm": LR_GRID}, "theirs": {}}, claims=claims)
    recorded.finals("ours/lr=0.001", [1]).finals("ours/lr=0.01", [9]).finals("ours/lr=0.1", [2]).finals("theirs", [5])
    verdict = verdict_of(recorded)
    assert verdict.outcome == outcome
    assert ("algorithm.lr: 0.001; algorithm.lr: 0.01" in verdict.evidence) == (outcome == "no data")


@pytest.mark.parametrize(("bound", "order"), [("above", [0.01, 0.001, 0.1]), ("below", [0.001, 0.01, 0.1])])
def test_grid_points_are_ranked_by_their_mean_and_not_their_best_seed(tmp_path, bound, order):
    recorded = Recorded(tmp_path, algorithm=LR_GRID, seeds=2, claims=[{"metric": METRIC, bound: 0}])
    recorded.finals("default/lr=0.001", [0, 8]).finals("default/lr=0.01", [5, 5]).finals("default/lr=0.1", [4.5])
    assert list(table(build_report(recorded.results()), "ranking.csv")["algorithm.lr"]) == order


def test_check_exits_with_1_on_a_false_claim(tmp_path, cli):
    claims = [{"metric": METRIC, "above": 1}, {"metric": METRIC, "above": 1000}]
    Recorded(tmp_path, claims=claims).finals("default", [5])
    printed = cli("report", "spec.yaml", "--check", expect=1).stdout
    assert f"holds    default: {METRIC} >= 1 " in printed
    assert f"fails    default: {METRIC} >= 1000 " in printed


def test_exit_codes_and_the_one_summary_run(tmp_path):
    def run(bound, check, **spec):
        recorded = Recorded(tmp_path, claims=[{"metric": METRIC, "above": bound}], **spec)
        return report_experiments([recorded.experiment], tracking, check)

    tracking = Tracking.resolve(None, Recorded(tmp_path).output)
    assert (run(1, check=False), run(1, check=True)) == (2, 1)
    Recorded(tmp_path).finals("default", [5])
    assert (run(9, check=False), run(1, check=True, seeds=2)) == (0, 1)
    assert run(1, check=True, figures=[{"curves": [METRIC], "title": "Return"}]) == 0

    client = tracking.client()
    [summary] = client.search_runs([client.get_experiment_by_name("spec").experiment_id])
    assert (summary.info.run_name, summary.data.tags["claims"]) == ("summary", "1 of 1 hold")
    files = {"report.html", "trials.csv", "final_values.csv", "final_values.tex", "claims.csv"}
    files |= {f"figure1-return.{suffix}" for suffix in ("png", "pdf", "csv")}
    assert {artifact.path for artifact in client.list_artifacts(summary.info.run_id)} == files
    assert {file.name for file in (tmp_path / "rl_results/reports/spec").iterdir()} == files


def test_the_report_is_written_although_mlflow_is_broken(tmp_path, capsys):
    recorded = Recorded(tmp_path).finals("default", [5])
    (tmp_path / "rl_results/mlflow.db").write_bytes(b"no database" * 100)
    assert report_experiments([recorded.experiment], Tracking.resolve(None, recorded.output)) == 0
    assert "did not get the report" in capsys.readouterr().out
    assert (tmp_path / "rl_results/reports/spec/report.html").is_file()


def test_claims_on_variants_that_were_left_out_are_counted_but_not_judged(tmp_path):
    claims = [{"metric": METRIC, "variant": "ours", "above": bound} for bound in (0, "theirs")]
    recorded = Recorded(tmp_path, claims=claims, **TWO_ARMS).finals("ours", [1, 2, 3])
    [recorded.experiment] = load_experiments([recorded.spec], Options(variants=["ours"], check=False))
    report = build_report(recorded.results())
    assert report.claims_hold and "Claims not checked" in report.text


def test_a_spec_without_results_names_those_that_have_some(tmp_path):
    recorded = Recorded(tmp_path).finals("default", [5])
    with pytest.raises(InputError, match=r"no results yet.*These have results: spec\."):
        rl_service.results("ppo_cartpole", output=str(recorded.output))
    with pytest.raises(InputError, match="give the same --profile and --set"):
        rl_service.results(recorded.spec, set=["algorithm.lr=0.5"], output=str(recorded.output))


def test_odd_names_stay_plain_text(tmp_path):
    names = ["=SUM(A1)", "<script>alert(1)</script>", "../a/b", "探索 ж", r"_$\broken{$"]
    figures = [{"curves": [METRIC], "title": "../<i>x</i>"}]
    recorded = Recorded(tmp_path, description="<b>bold</b>", variants={name: {} for name in names}, figures=figures)
    for name in names:
        recorded.finals(name, [-1])
    report = build_report(recorded.results())
    page = report.files["report.html"].decode()
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>"))
    assert "&lt;script&gt;alert(1)" in page and "探索 ж" in page
    finals = table(report, "final_values.csv")
    assert list(finals["arm"]) == ["'=SUM(A1)", *names[1:]]
    assert set(finals["mean"]) == {-1}
    assert "figure1-i_x_i.png" in report.files and not any("/" in name for name in report.files)


@pytest.mark.parametrize(("mode", "best"), [("max", 0.5), ("min", 0.9)])
def test_a_sweep_is_ranked_in_the_schedulers_direction(tmp_path, mode, best):
    algorithm = {"name": "ppo", "gamma": {"grid_search": [0.5, 0.9]}}
    recorded = Recorded(tmp_path, algorithm=algorithm, scheduler={"metric": METRIC, "mode": mode})
    for name, value in zip(recorded.trials, [2.0, 1.0], strict=True):
        recorded.log(name, {100: value})
    results = recorded.results()
    assert rank(results, results.arms)[0].trial.settings.algorithm.gamma == best
