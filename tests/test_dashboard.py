"""A real run, looked at in Chromium. Screenshots are left in the test's temporary folder."""

import re
import shutil
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import rl_service
from rl_service.store.lease import lease
from rl_service.store.location import Location
from rl_service.tracking.store import Tracking
from tests.helpers import write_spec
from tests.lab import Lab, wait_until
from tests.recorded import Recorded
from tests.servers import free_port
from tests.test_format1 import unpack

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")

PATIENCE_MS = 60_000
ODD_NAME = "=<b>ж</b>"
SPEC = {
    "description": "SMiRL plays <b>Tetris</b> *briefly*.",
    "env": {"id": "rl_service/Tetris-v0"},
    "algorithm": {"name": "ppo", "train_batch_size": 256, "num_epochs": 1},
    "rewards": {"smirl": {"density": "bernoulli"}},
    "resources": {"num_envs_per_env_runner": 2},
    "evaluation": {"episodes": 2, "interval": 256},
    "stop": {"env_steps": 1024},
    "variants": {"smirl": {"seeds": 2}, ODD_NAME: {"algorithm": {"name": "random"}}},
    "claims": [{"metric": "eval/deaths", "variant": "smirl", "above": ODD_NAME, "times": 100}],
}
PLAYS = "video => video.play().then(() => video.videoWidth > 0 && video.duration > 5)"


@pytest.fixture(scope="module")
def tuned(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    frame = rl_service.tune(write_spec(folder, SPEC, "tetris"), output=folder / "first", num_cpus=1)
    # All that follows looks at an output that has moved.
    (folder / "first").rename(folder / "out")
    client = Tracking.resolve(None, Location.of(folder / "out")).client()
    experiment_id = client.get_experiment_by_name("tetris").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment_id])}
    return SimpleNamespace(folder=folder, frame=frame, runs=runs)


@pytest.fixture(scope="module")
def dashboard(tuned):
    with closing(Lab(tuned.folder)) as lab:
        yield printed_address(lab.start("ui", "--output", tuned.folder / "out", "--port", free_port()))


def printed_address(ui):
    return ui.wait_until(lambda: re.search(r"http://\S+(?=\n)", ui.text))[0]


def page_of(dashboard, run, tab):
    return f"{dashboard.partition('#')[0]}#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/{tab}"


def expect_a_curve(page):
    expect(page.locator(".scatterlayer path.js-line").first).to_have_attribute("d", re.compile(r"M.*L"))


@pytest.fixture(scope="module")
def page():
    # Nothing but loopback can be looked up, so the browser calls no one.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--autoplay-policy=no-user-gesture-required"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page


def test_tune_returns_a_row_for_each_trial(tuned):
    frame = tuned.frame
    assert frame[["variant", "seed", "state"]].to_numpy().tolist() == [
        ["smirl", 0, "finished"],
        ["smirl", 1, "finished"],
        [ODD_NAME, 0, "finished"],
    ]
    assert frame["eval/deaths"][1] == tuned.runs["smirl/seed=1"].data.metrics["eval/deaths"]


def test_runs_say_what_they_are(tuned):
    assert set(tuned.runs) == {"smirl/seed=0", "smirl/seed=1", f"{ODD_NAME}/seed=0", "summary"}
    assert {run.info.status for run in tuned.runs.values()} == {"FINISHED"}
    data = tuned.runs["smirl/seed=0"].data
    assert data.params["rewards.smirl.density"] == "bernoulli" and data.tags["version.ray"]
    assert 10 < len(data.metrics) < 50


def test_a_prefix_of_a_run_id_finds_the_policy(tuned):
    policy = rl_service.load_policy(tuned.runs["smirl/seed=1"].info.run_id[:10], output=tuned.folder / "out")
    assert str(policy.run) == "tetris: smirl/seed=1 at 1,024 steps"


def test_the_report_shows_a_curve_a_verdict_and_videos_with_no_other_file(tuned, page, tmp_path):
    shutil.copy(tuned.folder / "out/reports/tetris/report.html", tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.get_by_alt_text("Learning curves").evaluate("image => image.naturalWidth") > 500
    expect(page.locator(".verdict")).to_have_text("fails")
    expect(page.get_by_text(SPEC["description"])).to_be_visible()
    expect(page.get_by_role("cell", name=ODD_NAME, exact=True).first).to_be_visible()
    assert [video.evaluate(PLAYS) for video in page.locator("video").all()] == [True, True]
    page.screenshot(path=tuned.folder / "report.png", full_page=True)


def test_a_comparison_of_runs_shows_its_figure_and_what_differs(tuned, page, run_here):
    runs = [tuned.runs[name].info.run_id[:8] for name in ("smirl/seed=0", f"{ODD_NAME}/seed=0")]
    text = run_here("compare", *runs, "--metric", "eval/deaths", "--output", tuned.folder / "out")
    page.goto(f"file://{text.rpartition('Comparison: ')[2].strip()}")
    assert page.get_by_alt_text("Learning curves").evaluate("image => image.naturalWidth") > 500
    expect(page.get_by_role("columnheader", name="algorithm.name")).to_be_visible()
    expect(page.get_by_role("cell", name=f"tetris: {ODD_NAME}/seed=0").first).to_be_visible()
    page.screenshot(path=tuned.folder / "comparison.png", full_page=True)


def test_the_report_reads_on_a_phone(tuned, page):
    phone = page.context.browser.new_page(viewport={"width": 360, "height": 740})
    phone.goto((tuned.folder / "out/reports/tetris/report.html").as_uri())
    phone.screenshot(path=tuned.folder / "phone.png", full_page=True)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    cells = phone.locator("td").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert len(cells) > 20 and max(cells) <= 360
    phone.close()


def test_the_dashboard_shows_the_runs_a_curve_a_video_and_the_report(tuned, dashboard, page):
    page.goto(dashboard)
    for name in tuned.runs:
        expect(page.get_by_text(name, exact=True).first).to_be_visible()
    expect(page.get_by_text(SPEC["description"])).to_be_visible()
    page.screenshot(path=tuned.folder / "runs.png")

    page.goto(page_of(dashboard, tuned.runs["smirl/seed=0"], "model-metrics"))
    expect_a_curve(page)
    page.screenshot(path=tuned.folder / "curves.png")

    page.goto(page_of(dashboard, tuned.runs["smirl/seed=0"], "artifacts/video.mp4"))
    assert page.locator("video").evaluate(PLAYS)
    page.screenshot(path=tuned.folder / "video.png")

    page.goto(page_of(dashboard, tuned.runs["summary"], "artifacts/report.html"))
    expect(page.frame_locator("iframe").first.get_by_alt_text("Learning curves")).to_be_visible()
    page.screenshot(path=tuned.folder / "summary.png")


def test_it_shows_the_runs_curves_and_reports_that_format_1_stored_elsewhere(lab, page):
    unpack(lab.work)
    dashboard = printed_address(lab.start("ui", "--port", free_port()))
    client = lab.client()
    runs = {run.info.run_id: run for run in client.search_runs([e.experiment_id for e in client.search_experiments()])}
    assert set(runs) == {child.name for child in (lab.output / "mlflow_artifacts").children()} and len(runs) == 10

    page.goto(dashboard)
    expect(page.get_by_text("unfinished", exact=True).first).to_be_visible()
    expect(page.get_by_text("default/seed=0", exact=True).first).to_be_visible()
    page.goto(page_of(dashboard, runs["f57f22be9e9249d684cd0d00df992931"], "model-metrics"))
    expect_a_curve(page)
    page.goto(page_of(dashboard, runs["1c64154f54ff4a3c9fa558fcaabe9bb1"], "artifacts/report.html"))
    expect(page.frame_locator("iframe").first.get_by_text("82.98").first).to_be_visible()


@pytest.mark.slow
def test_ui_waits_for_a_launch_opens_on_its_runs_and_sees_it_die(lab, page):
    ui = lab.start("ui", "--port", free_port())
    ui.wait_until(lambda: "Waiting" in ui.text)
    recorded = Recorded(lab.work)
    with lease(lab.output, [f"spec/{trial.identity}" for trial in recorded.experiment.trials]):
        dashboard = printed_address(ui)
        recorded.log("default/seed=0", {50: 1.0}, "running")
    wait_until(lambda: [run.info.status for run in lab.runs()] == ["KILLED"])
    page.goto(dashboard)
    expect(page.get_by_text("default/seed=0", exact=True).first).to_be_visible()
    ui.process.terminate()
    ui.finish(128 + signal.SIGTERM)
    wait_until(lambda: not lab.processes())
