"""The reference pages agree with the code."""

import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from rl_service.cli import build_parser
from rl_service.spec.load import Options, load_experiments
from tests.helpers import experiment_of, measure, trained, write_spec
from tests.recorded import train

DOCS = Path(__file__).parents[1] / "docs"


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def test_the_settings_page_is_current():
    generated = runpy.run_path(str(DOCS / "generate_settings.py"))["render"]()
    assert read("settings.md") == generated, "run `python docs/generate_settings.py`"


def test_every_setting_is_explained():
    assert re.findall(r"^\| (`\w+`).*\|  \|$", read("settings.md"), re.MULTILINE) == []


def test_every_command_and_option_is_explained():
    [commands] = [action.choices for action in build_parser()._actions if action.choices]
    options = {option for command in commands.values() for option in re.findall(r"--[\w-]+", command.format_usage())}
    names = [*options, *(f"rl-service {command}" for command in commands)]
    pages = "".join(map(read, ("commands.md", "reports.md", "policies.md")))
    assert [name for name in names if f"`{name}" not in pages] == []


@pytest.mark.parametrize(
    "page",
    [
        "specs",
        "reports",
        "search",
        "smirl",
        "fhtd",
        "curiosity",
        "diayn",
        "metra",
        "envs",
        "memory",
        "actions",
    ],
)
def test_each_example_is_a_valid_spec(page):
    examples = re.findall(r"```yaml\n(.*?)```", read(f"{page}.md"), re.DOTALL)
    # EnvPool is an optional install.
    examples = [example for example in examples if "envpool" not in example or find_spec("envpool")]
    assert examples and all(experiment_of(example).trials for example in examples)


@pytest.fixture
def examples(ray_cluster, tmp_path):
    """The trials of the extending page: with a reward, with an encoder, and with an algorithm."""
    page = read("extending.md")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL):
        assert len(code.splitlines()) < 80
        (tmp_path / name).write_text(code)
    specs = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    return lambda index: load_experiments([write_spec(tmp_path, specs[index])], Options())[0].trials[0]


def test_the_reward_on_the_extending_page_works(examples):
    with trained(trial := examples(0), 512) as run:
        first = run.take_metrics()
        while run.env_steps < trial.settings.stop.env_steps:
            run.training_step()
        last = run.take_metrics()
        assert measure(run)["eval/success"] == 1
    assert last["loss/disagreement"] < first["loss/disagreement"] and first["reward/disagreement"] > 0


def test_the_encoder_on_the_extending_page_works(examples):
    with trained(trial := examples(1), trial.settings.stop.env_steps) as run:
        assert measure(run, 100)["eval/success"] == 1


@pytest.mark.slow
def test_the_algorithm_on_the_extending_page_works(examples):
    with trained(trial := examples(2), trial.settings.stop.env_steps) as run:
        # A policy that never swings the pendulum up gets about -1,200.
        assert measure(run)["eval/task_return"] > -400


def test_the_env_on_the_reports_page_stores_its_map(ray_cluster, tmp_path):
    page = read("reports.md")
    (tmp_path / "counted.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    folder = train(tmp_path, **yaml.safe_load(re.search(r"```yml\n(.*?)```", page, re.DOTALL)[1].replace("2e4", "9")))
    assert folder.arrays()["visits"]["counts"].sum() == folder.rows()[-1]["eval/length"]


@pytest.mark.parametrize("index", [0, 1])
def test_the_examples_on_the_rllib_page_work(ray_cluster, tmp_path, monkeypatch, index):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    names = {}
    exec(re.findall(r"```python\n(.*?)```", read("rllib.md"), re.DOTALL)[index], names)
    assert names["result"]["env_runners"]["reward"]["icm"] > 0 if index else names["restored"].iteration == 1


@pytest.mark.parametrize("page", [*DOCS.glob("*.md"), DOCS.parent / "README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
