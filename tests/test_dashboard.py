"""A real run, looked at in Chromium. Screenshots are left in the test's temporary folder."""

import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import urlopen

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import rl_service
from rl_service.store.location import Location
from rl_service.tracking.store import Tracking
from tests.helpers import write_spec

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
    frame = rl_service.tune(write_spec(folder, SPEC, "tetris"), output=folder / "out", num_cpus=1)
    client = Tracking.resolve(None, Location.of(folder / "out")).client()
    experiment_id = client.get_experiment_by_name("tetris").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment_id])}
    return SimpleNamespace(folder=folder, frame=frame, experiment_id=experiment_id, runs=runs)


@pytest.fixture(scope="module")
def dashboard(tuned):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "rl_service.cli", "ui", "--output", "out", "--port", str(port)]
    server = psutil.Popen(command, cwd=tuned.folder, stdout=subprocess.DEVNULL)
    try:
        while not is_up(f"http://127.0.0.1:{port}/health"):
            assert server.poll() is None
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/#/experiments/{tuned.experiment_id}"
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def is_up(url):
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False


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


def test_the_dashboard_shows_the_runs_a_curve_a_video_and_the_report(tuned, dashboard, page):
    page.goto(f"{dashboard}/runs?workflowType=machine_learning")
    for name in tuned.runs:
        expect(page.get_by_text(name, exact=True).first).to_be_visible()
    expect(page.get_by_text(SPEC["description"])).to_be_visible()
    page.screenshot(path=tuned.folder / "runs.png")

    run_page = f"{dashboard}/runs/{tuned.runs['smirl/seed=0'].info.run_id}"
    page.goto(f"{run_page}/model-metrics")
    expect(page.locator(".scatterlayer path.js-line").first).to_have_attribute("d", re.compile(r"M.*L"))
    page.screenshot(path=tuned.folder / "curves.png")

    page.goto(f"{run_page}/artifacts/video.mp4")
    assert page.locator("video").evaluate(PLAYS)
    page.screenshot(path=tuned.folder / "video.png")

    page.goto(f"{dashboard}/runs/{tuned.runs['summary'].info.run_id}/artifacts/report.html")
    expect(page.frame_locator("iframe").first.get_by_alt_text("Learning curves")).to_be_visible()
    page.screenshot(path=tuned.folder / "summary.png")
