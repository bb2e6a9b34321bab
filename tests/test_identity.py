"""What makes two trials the same, and what a trial takes with it."""

import pickle
import sys
import textwrap

import pytest

from rl_service import plugins
from rl_service.algorithms.settings import PPOSettings
from rl_service.envs.make import make_env
from rl_service.errors import InputError
from rl_service.report.build import build_report
from rl_service.report.results import read_results
from rl_service.spec import gather
from rl_service.spec.load import Options, load_experiments, tuned_examples
from rl_service.store.lineage import superseded
from rl_service.store.location import Location
from rl_service.store.names import claim_name, describe_renaming, load_for
from rl_service.store.output import Shelf, trial_folders
from tests.recorded import METRIC, Recorded

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")

ENV = """
import gymnasium as gym
import numpy as np
{imports}

class Pay(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, **kwargs):
        self.kwargs = kwargs

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), {pay}, True, False, {{}}
"""
REST = "algorithm: {name: ppo}\nstop: {env_steps: 100}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def load(spec, *assignments, check=False):
    return load_experiments([spec], Options(assignments=assignments, check=check))[0].trials[0]


def stored(tmp_path, spec, *assignments):
    [experiment] = load_experiments([spec], Options(assignments=assignments))
    [(trial, folder)] = trial_folders(Location.of(tmp_path / "out"), experiment)
    folder.create(trial)
    return folder


def pay_of(trial):
    plugins.activate(trial.files)
    with make_env(trial.settings.env) as env:
        env.reset()
        return env.step(0)[1]


@pytest.fixture(autouse=True)
def no_bundle_is_left(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    plugins.activate({})


@pytest.mark.parametrize("place", ["specs", "work", "path", "editable"])
@pytest.mark.parametrize("env_id", ["mine.py:Pay", "rates:Rates-v0"])
def test_imported_code_counts_wherever_it_is_and_the_trial_keeps_it(tmp_path, monkeypatch, place, env_id):
    env = ENV.format(imports="from rates.inner import table", pay="table.PAY")
    package = {"__init__.py": "import gymnasium\ngymnasium.register('Rates-v0', 'rates.env:Pay')", "env.py": env}
    package |= {"inner/__init__.py": "", "inner/table.py": "from ..base import PAY", "base.py": "PAY = 1.0"}
    home, spec = tmp_path / place / "rates", tmp_path / "specs/spec.yaml"
    write(home, package | {"plots.py": "DPI = 100"})
    write(tmp_path, {"specs/mine.py": env, "specs/spec.yaml": f"env: {{id: '{env_id}'}}\n{REST}", "work/x": ""})
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "path")
    if place == "editable":
        finder = plugins._Finder()
        finder.homes["rates"] = home.parent
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    first, folder = load(spec), stored(tmp_path, spec)

    write(home, {"base.py": '"""The pay."""\n\nPAY = (1.0)  # for each step', "plots.py": "DPI = 300"})
    assert load(spec).identity == first.identity
    write(home, {"base.py": "PAY = 100.0"})
    assert load(spec).identity != first.identity
    assert (pay_of(load(spec)), pay_of(folder.trial()), pay_of(load(f"{folder.root}/spec.yaml"))) == (100, 1, 1)
    [experiment] = load_experiments([spec], Options(check=False))
    [old] = superseded(Shelf(Location.of(tmp_path / "out")), experiment)
    assert old.reason == "file rates/base.py has changed"


def test_the_version_of_an_installed_env_counts(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    write(site, {"acme.py": ENV.format(imports="", pay=1.0)})
    write(tmp_path, {"mine.py": "from acme import Pay", "spec.yaml": f"env: {{id: 'mine.py:Pay'}}\n{REST}"})
    monkeypatch.syspath_prepend(site)
    versions = []
    for version in ("1.0", "1.1"):
        write(site, {"acme-1.dist-info/METADATA": f"Name: acme\nVersion: {version}\n"})
        gather.version_of.cache_clear()
        versions.append(load(tmp_path / "spec.yaml").recipe["package acme"])
    assert versions == ["1.0", "1.1"]


def test_data_travels_counts_and_opens_by_its_bare_name(tmp_path):
    pay = "sum(float(open(f).read()) for f in ('listed.txt', self.kwargs['named'], prices.FILE))"
    files = {"mine.py": ENV.format(imports="import prices", pay=pay), "listed.txt": "1", "named.txt": "2"}
    files |= {"prices/__init__.py": "FILE = __path__[0] + '/list.txt'", "prices/list.txt": "4"}
    files["spec.yaml"] = f"env: {{id: 'mine.py:Pay', kwargs: {{named: named.txt}}}}\nfiles: [listed.txt]\n{REST}"
    write(tmp_path, files)
    trials = [load(tmp_path / "spec.yaml", check=True)]
    for name in ("listed.txt", "named.txt", "prices/list.txt"):
        write(tmp_path, {name: "10"})
        trials.append(load(tmp_path / "spec.yaml"))
    assert list(map(pay_of, trials)) == [7, 16, 24, 30]
    assert len({trial.identity for trial in trials}) == 4


def test_a_file_or_variable_that_stays_outside_counts_too(tmp_path, monkeypatch):
    kwargs = f"{{map: {tmp_path}/map.txt, tally: {tmp_path}/tally.txt, level: '${{env:LEVEL}}'}}"
    env = ENV.format(imports="", pay="len(open(self.kwargs['map']).read())")
    write(tmp_path, {"map.txt": "a", "tally.txt": "1", "mine.py": env})
    write(tmp_path, {"spec.yaml": f"env: {{id: 'mine.py:Pay', kwargs: {kwargs}}}\n{REST}"})
    monkeypatch.setenv("LEVEL", "easy")
    stored(tmp_path, tmp_path / "spec.yaml")

    def reasons():
        [experiment] = load_experiments([tmp_path / "spec.yaml"], Options(check=False))
        return [entry.reason for entry in superseded(Shelf(Location.of(tmp_path / "out")), experiment)]

    monkeypatch.delenv("LEVEL")
    assert reasons() == []
    monkeypatch.setenv("LEVEL", "hard")
    write(tmp_path, {"map.txt": "bb", "tally.txt": "12"})
    assert reasons() == [f"file {tmp_path}/map.txt has changed; variable LEVEL has changed"]


def test_every_value_counts_and_is_stored_exactly(tmp_path):
    write(tmp_path, {"mine.py": ENV.format(imports="", pay=0.0), "spec.yaml": f"env: {{id: 'mine.py:Pay'}}\n{REST}"})
    values = {".inf": "inf", "-.inf": "-inf", ".nan": "nan", "[null]": "[None]", "1": "1", "1.0": "1.0", "true": "True"}
    values |= {"'1e3'": "'1e3'", "[1, 2]": "[1, 2]", "!!python/tuple [1, 2]": "(1, 2)"}
    values |= {"{0: a}": "{0: 'a'}", "{'0': a}": "{'0': 'a'}"}
    identities = set()
    for written, expected in values.items():
        folder = stored(tmp_path, tmp_path / "spec.yaml", f"env.kwargs.x={written}")
        identities.add(folder.record()["identity"])
        for trial in (folder.trial(), load(f"{folder.root}/spec.yaml"), pickle.loads(pickle.dumps(folder.trial()))):
            assert repr(trial.settings.env.kwargs["x"]) == expected
    assert len(identities) == len(values)
    assert load(tmp_path / "spec.yaml", "env.kwargs.x.0=a").settings.env.kwargs == {"x": {0: "a"}}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("fhtd_baird", "smirl_tetris_imitation") else pytest.mark.slow)
        for name in tuned_examples()
        if name != "diayn_finetune"
    ],
)
def test_a_trials_own_spec_asks_for_the_same_trial(tmp_path, name):
    [experiment] = load_experiments([name], Options(smoke=True, check=False))
    for trial, folder in trial_folders(Location.of(tmp_path), experiment):
        folder.create(trial)
        assert load(f"{folder.root}/spec.yaml", check=True).recipe == trial.recipe


def test_two_specs_with_one_name_get_an_experiment_each(tmp_path):
    write(tmp_path / "project", {f"{n}/base.yaml": f"env: {{id: {n}-v1}}\n{REST}" for n in ("CartPole", "Acrobot")})

    def claim(project, spec):
        output = Location.of(tmp_path / project / "out")
        [experiment] = load_for(output, [tmp_path / project / spec / "base.yaml"], Options(check=False))
        claim_name(output, experiment)
        return experiment.name, "".join(describe_renaming(output, experiment))

    assert claim("project", "CartPole") == ("base", "")
    name, note = claim("project", "Acrobot")
    assert name == "base-Acrobot" and "CartPole/base.yaml" in note
    (tmp_path / "project").copy(tmp_path / "copy")
    write(tmp_path, {"copy/CartPole/base.yaml": f"env: {{id: CartPole-v0}}\n{REST}"})
    assert [claim("copy", spec)[0] for spec in ("Acrobot", "CartPole")] == ["base-Acrobot", "base"]
    (tmp_path / "copy/CartPole").rename(tmp_path / "copy/moved")
    assert claim("copy", "moved") == ("base", "")


def test_the_report_says_what_was_set_aside(tmp_path):
    Recorded(tmp_path, seeds=2).finals("default", [1, 2])
    edited = Recorded(tmp_path, algorithm={"name": "ppo", "lr": 0.5}).finals("default", [7])
    text = build_report(edited.results()).text
    assert "2 earlier trials of default, because algorithm.lr has changed from the default to 0.5." in text


@pytest.mark.parametrize(
    ("name", "value"), [("version", 99), ("revisions", lambda self, rewards, is_warm: ["new death"])]
)
def test_trials_of_an_earlier_behaviour_are_shown_until_there_are_new_ones(tmp_path, monkeypatch, name, value):
    Recorded(tmp_path, seeds=2).finals("default", [1, 3])
    monkeypatch.setattr(PPOSettings, name, value, raising=False)
    recorded = Recorded(tmp_path, seeds=2)
    assert not any(folder.exists() for _, folder in recorded.trials.values())
    results = recorded.results()
    assert results.arms[0].values(METRIC) == {0: 1, 1: 3} and "an earlier version" in results.notes[0]

    results = recorded.finals("default", [9]).results()
    assert results.arms[0].values(METRIC) == {0: 9} and "because behaviour" in results.notes[0]


def test_results_can_be_read_where_the_envs_package_is_missing(tmp_path, monkeypatch):
    write(tmp_path, {"lib/far.py": ENV.format(imports="", pay=0.0)})
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "lib")
        recorded = Recorded(tmp_path, env={"id": "far:Pay-v0"}).finals("default", [5])
    plugins.activate({})
    [experiment] = load_experiments([recorded.spec], Options(check=False))
    assert read_results(recorded.output, experiment).arms[0].values(METRIC) == {0: 5}


@pytest.mark.parametrize("code", ["sys.exit(0)", "os._exit(0)"])
@pytest.mark.parametrize("when", ["import", "step"])
def test_a_plug_in_that_exits_is_refused(tmp_path, code, when):
    env = ENV.format(imports=f"import os, sys; {code * (when == 'import')}", pay=code)
    write(tmp_path, {"mine.py": env, "spec.yaml": f"env: {{id: 'mine.py:Pay'}}\n{REST}"})
    with pytest.raises(InputError, match=r"exit\(0\)"):
        load(tmp_path / "spec.yaml", check=True)


def test_a_step_that_hangs_names_the_limit(tmp_path):
    env = ENV.format(imports="import time", pay="time.sleep(60)")
    write(tmp_path, {"mine.py": env, "spec.yaml": f"env: {{id: 'mine.py:Pay', step_timeout_s: 1}}\n{REST}"})
    with pytest.raises(InputError, match=r"step\(\) did not return within 1 s.*env.step_timeout_s"):
        load(tmp_path / "spec.yaml", check=True)
    assert load(tmp_path / "spec.yaml").identity == load(tmp_path / "spec.yaml", "env.step_timeout_s=9").identity


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "BabyAI-GoToRedBall-v0"])
def test_minigrids_version_counts_for_both_of_its_families(tmp_path, env):
    recipe = Recorded(tmp_path, env={"id": env}).experiment.trials[0].recipe
    assert recipe["package minigrid"] == gather.version_of("minigrid")


def test_plug_ins_can_be_swapped_while_another_thread_imports(monkeypatch):
    def import_meanwhile(name):
        monkeypatch.setitem(sys.modules, "imported_meanwhile", sys)
        return name == "stale_plug_in"

    sys.modules["stale_plug_in"] = sys
    plugins._forget(import_meanwhile)
    assert "stale_plug_in" not in sys.modules
