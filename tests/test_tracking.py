"""What MLflow is told about trial folders with chosen contents."""

import shutil
import socket

import pytest
from mlflow.entities import ViewType

from rl_service.errors import InputError
from rl_service.store.location import Location
from rl_service.tracking.mirror import Mirror
from rl_service.tracking.store import Tracking
from rl_service.tracking.summary import attach_summary
from rl_service.tracking.survey import mirror_experiment, stored_trials
from tests.recorded import METRIC, Recorded
from tests.servers import postgresql

FIRST, SECOND = "default/seed=0", "default/seed=1"


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Laying one out takes seconds."""
    tracking = Tracking.resolve(None, Location.of(tmp_path_factory.mktemp("empty")))
    tracking.client()
    return tracking.sqlite_file


class Output(Recorded):
    def __init__(self, folder, uri=None, seeds=2):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, seeds=seeds)
        self.folder, self.tracking = folder, Tracking.resolve(uri, self.output)

    def mirror(self, superseded=()):
        mirror = Mirror(self.tracking)
        for name, (_, folder) in self.trials.items():
            mirror.notify(self.experiment, folder, name in superseded)
        return mirror.close() or mirror.error

    def go_on(self, name, rows, state="finished"):
        trial, folder = self.trials[name]
        folder.write_rows([{"env_steps": step, "time": 0.0} | row for step, row in rows.items()])
        folder.set_state(trial, state, max(rows))

    def report(self, **files):
        attach_summary(self.tracking, self.experiment, files, {})

    def runs(self, view=ViewType.ACTIVE_ONLY):
        client = self.tracking.client()
        found = client.search_runs([client.get_experiment_by_name("spec").experiment_id], run_view_type=view)
        return {run.info.run_name: run for run in found if run.data.tags["folder"].startswith(str(self.folder))}

    def curve(self, name, metric=METRIC):
        history = self.tracking.client().get_metric_history(self.runs()[name].info.run_id, metric)
        return sorted((point.step, point.value) for point in history)

    def files(self, name):
        return {file.name: file.read_bytes() for file in Location.of(self.runs()[name].info.artifact_uri).children()}


@pytest.fixture
def output(tmp_path, empty_database):
    (tmp_path / "original/rl_results").mkdir(parents=True)
    shutil.copy(empty_database, tmp_path / "original/rl_results")
    return Output(tmp_path / "original")


def contents_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def check_a_copy_and_a_move(original, uri=None):
    (original.log(FIRST, {50: 1.0}).artifacts / "video.mp4").write_bytes(b"first")
    assert original.mirror() is True
    original.report(**{"report.html": b"of the original"})
    shutil.copytree(original.folder, original.folder.with_name("copy"))
    before, copy = contents_of(original.folder), Output(original.folder.with_name("copy"), uri)

    copy.go_on(FIRST, {50: {METRIC: 1.0}, 100: {METRIC: 2.0}})
    (copy.trials[FIRST][1].artifacts / "video.mp4").write_bytes(b"second")
    copy.log(SECOND, {50: 3.0})
    assert copy.mirror() is True
    copy.report(**{"report.html": b"of the copy"})
    assert contents_of(original.folder) == before
    assert (original.curve(FIRST), copy.curve(FIRST)) == ([(50, 1.0)], [(50, 1.0), (100, 2.0)])
    assert (original.files(FIRST)["video.mp4"], copy.files(FIRST)["video.mp4"]) == (b"first", b"second")
    assert original.files("summary") == {"report.html": b"of the original"}

    run_id = copy.runs()[FIRST].info.run_id
    moved = Output(copy.folder.rename(copy.folder.with_name("moved")), uri)
    assert moved.mirror() is True
    assert moved.runs()[FIRST].info.run_id == run_id and moved.files(FIRST)["video.mp4"] == b"second"
    assert not copy.folder.exists()


def test_a_copy_writes_only_to_itself_and_a_move_keeps_its_runs(output):
    check_a_copy_and_a_move(output)


def test_so_too_with_a_database_that_both_share(tmp_path, empty_database):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path)}"
    check_a_copy_and_a_move(Output(tmp_path / "original", uri), uri)


@pytest.mark.cluster
def test_so_too_with_postgresql(lab):
    with postgresql(lab) as uri:
        check_a_copy_and_a_move(Output(lab.root / "original", uri), uri)


def test_a_store_is_rebuilt_from_the_folders_alone(output, empty_database):
    (output.log(FIRST, {50: 1.0}, "running").artifacts / "video.mp4").write_bytes(b"film")
    output.log(SECOND, {50: 2.0}).set_superseded("of an edit")
    assert output.mirror(superseded=[SECOND]) is True
    (output.output / "reports/spec/report.html").write_bytes(b"page")
    shutil.copy(empty_database, output.tracking.sqlite_file)
    shutil.rmtree(output.tracking.artifact_root)

    mirror_experiment(output.tracking, output.tracking.client(), "spec", stored_trials(output.output)["spec"])
    assert {name: run.info.status for name, run in output.runs().items()} == {FIRST: "KILLED", "summary": "FINISHED"}
    assert (output.curve(FIRST), output.files(FIRST)["video.mp4"]) == ([(50, 1.0)], b"film")
    assert output.files("summary") == {"report.html": b"page"}


def test_a_queued_trial_is_listed_and_its_wait_is_no_part_of_its_duration(output):
    trial, folder = output.trials[FIRST]
    folder.create(trial)
    assert output.mirror() is True
    [queued] = output.runs().values()
    assert (queued.info.status, queued.data.params["env.id"]) == ("SCHEDULED", "CartPole-v1")

    times = {"perf/sample_s": 2.0, "perf/learn_s": 3.0, "perf/evaluate_s": 0.5, "perf/env_steps_per_s": 20.0}
    output.go_on(FIRST, {50: {"perf/sample_s": 1.0}, 100: times | {"time": queued.info.start_time / 1000 + 9000}})
    assert output.mirror() is True
    info = output.runs()[FIRST].info
    assert (info.run_id, info.status, info.end_time - info.start_time) == (queued.info.run_id, "FINISHED", 5500)


def test_a_superseded_trial_is_marked_and_hidden_until_it_counts_again(output):
    run_id = output.finals("default", [1, 2]).mirror() and output.runs()[FIRST].info.run_id
    assert output.mirror(superseded=[FIRST]) is True and set(output.runs()) == {SECOND}
    assert output.runs(ViewType.DELETED_ONLY)[FIRST].data.tags["superseded"] == "true"
    assert output.mirror() is True
    assert (output.runs()[FIRST].info.run_id, output.runs()[FIRST].data.tags["superseded"]) == (run_id, "false")


def test_an_error_and_a_summary_go_when_they_stop_being_true(output):
    error = output.log(FIRST, {50: 1.0}, "failed", "boom").artifacts / "error.txt"
    error.write_bytes(b"boom")
    output.mirror()
    output.report(**{"report.html": b"1 failed", "claims.csv": b""})
    output.report(**{"report.html": b"still failed"})
    (Location.of(output.runs()[FIRST].info.artifact_uri) / "mine.txt").write_bytes(b"a user's own")
    assert output.mirror() is True
    assert output.files("summary") == {"report.html": b"still failed"} and "error.txt" in output.files(FIRST)

    error.delete()
    output.go_on(FIRST, {50: {METRIC: 1.0}}, "running")
    assert output.mirror() is True
    assert set(output.runs()) == {FIRST} and set(output.files(FIRST)) == {"spec.yaml", "mine.txt"}
    assert output.runs()[FIRST].data.tags["error"] == ""


def test_curves_follow_rows_that_were_filled_in_or_replaced(output):
    output.log(FIRST, {50: 1.0, 100: {"loss": float("inf")}})
    run_id = output.mirror() and output.runs()[FIRST].info.run_id
    output.go_on(FIRST, {50: {METRIC: 1.0}, 100: {"loss": float("inf"), METRIC: 2.0}})
    output.mirror()
    assert (output.runs()[FIRST].info.run_id, output.curve(FIRST)) == (run_id, [(50, 1.0), (100, 2.0)])
    output.go_on(FIRST, {50: {METRIC: 7.0}})
    output.mirror()
    assert output.curve(FIRST) == [(50, 7.0)]


def test_failed_uploads_hold_back_no_status_and_leave_no_summary(output):
    output = Output(output.folder, seeds=5).finals("default", range(5))
    (output.output / "mlflow_artifacts").write_bytes(b"a file in the way")
    assert "no videos or other files" in output.mirror()
    with pytest.raises(OSError):
        output.report(**{"report.html": b""})
    assert [run.info.status for run in output.runs().values()] == ["FINISHED"] * 5

    (output.output / "mlflow_artifacts").delete()
    assert output.mirror() is True and set(output.files(SECOND)) == {"spec.yaml"}


def test_a_server_that_is_down_is_reported_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        output = Output(tmp_path, f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}").finals("default", [1])
        error = output.mirror()
    assert "MlflowException" in error and "hunter2" not in error + repr(output.tracking)


@pytest.mark.parametrize(
    ("uri", "words"),
    [("databricks://me", "Databricks cannot"), ("mssql://me:hunter2@host/db", "needs the Python module pyodbc")],
)
def test_a_store_that_cannot_work_is_refused(tmp_path, uri, words):
    with pytest.raises(InputError, match=words) as refusal:
        Tracking.resolve(uri, Location.of(tmp_path))
    assert "hunter2" not in str(refusal.value)
    assert not Tracking.resolve("postgresql://me@host/db", Location.of(tmp_path)).is_server
