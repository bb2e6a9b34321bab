"""`status` and `clean`, on trials with made-up results that real launches have set aside."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow.entities import ViewType

from rl_service.store.checkpoints import Snapshots
from rl_service.store.lease import lease
from rl_service.tracking.store import Tracking
from tests.recorded import Recorded

FASTER = {"name": "ppo", "lr": 0.01}


def tuned(folder, run_here, **spec):
    """`tune` finds its trial finished, so it starts no Ray, but it sets the others aside and mirrors them all."""
    recorded = Recorded(folder, **spec)
    trial = recorded.log("default/seed=0", {100: 1.0})
    Snapshots(trial).save(100, {})
    run_here("tune", recorded.spec)
    return trial


@pytest.fixture
def old_and_new(tmp_path, run_here):
    return tuned(tmp_path, run_here), tuned(tmp_path, run_here, algorithm=FASTER)


def all_runs(folder):
    client = Tracking.resolve(None, folder.root.parent.parent).client()
    ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return {run.info.run_id for run in client.search_runs(ids, "", ViewType.ALL)}


def test_status_says_why_a_trial_was_superseded_and_clean_deletes_only_that(old_and_new, run_here, monkeypatch):
    old, new = old_and_new
    [old_run], before = old.run_ids(), all_runs(new)
    files = Path("rl_results/mlflow_artifacts", old_run)
    reason = "algorithm.lr has changed from the default to 0.01"
    text = run_here("status")
    assert "spec: 1 finished, 1 superseded" in text
    assert re.search(rf"finished +100 +- +[\d.]+ kB +{old_run[:8]} +superseded, because {reason}", text)
    assert f"{sum(f.stat().st_size for f in Path(old.root.path).rglob('*') if f.is_file()) / 1000:.1f} kB" in text

    for answer in ("", "n\n"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        text = run_here("clean")
        assert old.root.name in text and reason in text and "Nothing was deleted" in text
        assert old.exists() and files.exists()
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert "Deleted 1 trials" in run_here("clean", "spec.yaml")
    assert not old.root.exists() and not files.exists() and all_runs(new) == before - {old_run}
    assert "1 finished" in run_here("report", "spec.yaml") and "nothing to delete" in run_here("clean")
    assert "Did you mean 'spec'" in run_here("status", "specc", expect=2)


def test_clean_keeps_whatever_is_still_needed(old_and_new, run_here, tmp_path):
    old, new = old_and_new
    output, spec = new.root.parent.parent, (tmp_path / "spec.yaml").read_text()

    def assert_kept(reason):
        text = run_here("clean", "--yes")
        assert reason in text and "nothing to delete" in text and Snapshots(old).steps() == [100]

    with lease(output, ["spec/any"]):
        assert_kept("a tune of its spec is running")
    with lease(output, ["other/any"], [old.root.path]):
        assert_kept("a running tune starts from it")

    for edit, reason in {
        spec.replace("  lr: 0.01\n", ""): "spec.yaml as it stands needs it",
        spec + "profiles: {slow: {algorithm: {lr: null}}}": "spec.yaml with --profile slow as it stands needs it",
        spec + "typo: 1": "does not load",
    }.items():
        (tmp_path / "spec.yaml").write_text(edit)
        assert_kept(reason)
    (tmp_path / "spec.yaml").write_text(spec)

    new.note_source(old, 100)
    assert_kept("spec: default/seed=0 started from it")
    shutil.rmtree(new.root.path + "/start")

    shutil.move(old.root.path, tmp_path / "elsewhere")
    Path(old.root.path).symlink_to(tmp_path / "elsewhere")
    assert_kept("a link leads outside the output")


@pytest.mark.slow
def test_undoing_an_edit_swaps_which_trial_is_superseded(old_and_new, run_here, tmp_path):
    old, new = old_and_new
    run_here("tune", Recorded(tmp_path).spec)
    assert old.superseded() is None and "from 0.01 to the default" in new.superseded()


def test_status_tells_the_time_left_of_a_live_trial_and_imports_no_torch(tmp_path, cli):
    recorded = Recorded(tmp_path, stop={"env_steps": 10_000})
    rows = {step: {"perf/sample_s": step / 100, "perf/learn_s": step / 50} for step in (1000, 2000)}
    recorded.log("default/seed=0", rows, "running")
    with lease(recorded.output, ["spec/any"]):
        # 8,000 steps at 30 s for each 1,000.
        assert re.search(r"running +2,000 of 10,000 +0:04:00", cli("status").stdout)
    code = "import sys, rl_service.cli as c; c.main(['status']); print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    text = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.search(r"interrupted +2,000 of 10,000 +- ", text) and text.endswith("set()\n")
