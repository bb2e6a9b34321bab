"""What an editor is told about specs, and the list of tuned examples."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from rl_service.spec.document import parse, plain
from rl_service.spec.load import tuned_examples
from rl_service.spec.schema import spec_schema

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(spec_schema())


def test_the_command_prints_a_valid_schema_with_each_settings_meaning(run_here):
    text = run_here("validate", "--schema")
    Draft7Validator.check_schema(json.loads(text))
    assert "The weight of the value loss." in text
    assert "either specs or --schema" in run_here("validate", expect=2)


def test_every_example_fits_the_schema_however_the_editor_reads_numbers(validator):
    texts = [file.read_text() for file in tuned_examples().values()]
    texts += [text for page in DOCS.glob("*.md") for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    for text in texts:
        for document in (yaml.safe_load(text), plain(parse(text, "example"))):
            assert [error.json_path for error in validator.iter_errors(document)] == [], text


@pytest.mark.parametrize(
    "text",
    [
        "seed: 3",
        "algorithm: {name: ppo, gamam: 0.9}",
        "algorithm: {name: ppo, gamma: 1.5}",
        "algorithm: {name: ppo, double_q: true}",
        "algorithm: {name: ppoo}",
        "algorithm: {name: dqn, lr: {gird_search: [1, 2]}}",
        "rewards: {rdn: {}}",
        "rewards: {icm: {normalize: sometimes}}",
        "variants: {a: {env: {frame_stack: many}}}",
        "profiles: {a: {stop: {steps: 1}}}",
        "figures: [{curves: a, smoothing: 0}]",
        "search: hyperopt",
    ],
)
def test_the_schema_marks_a_mistake(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


def test_tune_without_a_spec_lists_the_examples_with_their_cost(run_here):
    text = run_here("tune")
    assert all(f"  {name} " in text for name in tuned_examples())
    assert re.search(r"ppo_cartpole +3 +300,000 steps +1 +PPO balances", text)
