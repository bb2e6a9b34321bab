"""What users get: the installed package, and the tuned examples in it."""

import subprocess
import sys

import pytest

from rl_service.spec.load import tuned_examples
from tests.lab import ROOT

pytestmark = pytest.mark.slow

WITH_PAPER_PROFILE = [name for name, file in tuned_examples().items() if "\n  paper:" in file.read_text()]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(lab, source):
    """The dependencies are borrowed from this environment, and the package is found before the checkout."""
    pip, target = [sys.executable, "-m", "pip", "--quiet"], lab.root / "installed"
    offline = ["--no-deps", "--no-build-isolation"]
    package = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", lab.root, ROOT], check=True)
        [package] = lab.root.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", target, package], check=True)
    lab.environment["PYTHONPATH"] = str(target)

    where = lab.spawn(sys.executable, "-c", "import rl_service; print(rl_service.__file__)").finish()
    assert where.startswith(str(target))
    assert "Trials: 3 finished" in lab.spawn(target / "bin/rl-service", "tune", "smirl_humanoid", "--smoke").finish()


@pytest.mark.parametrize("name", WITH_PAPER_PROFILE)
def test_each_paper_profile_passes_a_smoke_run(lab, name):
    sources = ["diayn_cheetah"] if name == "diayn_finetune" else []
    lab.run("tune", *sources, name, "--profile", "paper", "--smoke")
    assert {folder.status().state for folder in lab.folders(f"{name}.smoke")} == {"finished"}
