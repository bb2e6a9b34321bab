import os
import pickle
import subprocess
import sys

import pytest

from rl_service.credentials import conceal, redact, reveal
from rl_service.errors import InputError
from tests.helpers import experiment_of
from tests.recorded import BASE, Recorded


@pytest.mark.parametrize(
    "kwargs",
    [
        {"api_key": "hunter22"},
        {"accessToken": "hunter22"},
        {"headers": {"Authorization": "Bearer hunter22"}},
        {"servers": ["postgresql://me:hunter22@db/games"]},
        {"url": "https://sim.example/?token=hunter22"},
        {"dsn": "host=db password=hunter22"},
        {"client_secret": "${env:KEY}"},
        {"url": "redis://me:${env:KEY}@db"},
    ],
)
def test_the_env_gets_a_credential_and_the_folder_does_not(tmp_path, monkeypatch, kwargs):
    monkeypatch.setenv("KEY", "hunter22")
    recorded = Recorded(
        tmp_path, env={"id": "toys.py:Toy", "kwargs": kwargs, "wrappers": [{"id": "X", "kwargs": kwargs}]}
    )
    [(trial, folder)] = recorded.trials.values()
    recorded.log(trial.name, {100: 1}, "failed", f"ValueError: refused {reveal(trial.settings.env.kwargs)}")
    files = [file for file in (tmp_path / "rl_results").rglob("*") if file.is_file()]
    assert len(files) > 3 and not [file for file in files if b"hunter22" in file.read_bytes()]
    assert "hunter22" not in repr(trial)

    monkeypatch.delenv("KEY")
    assert "hunter22" in repr(reveal(pickle.loads(pickle.dumps(trial)).settings.env.kwargs))
    with pytest.raises(InputError, match=r"needs the environment variable (KEY|RL_SERVICE_\w+), which is not set"):
        reveal(folder.trial().settings.env.kwargs)


def test_ordinary_kwargs_are_left_alone():
    kwargs = {"key": "red", "tokens": ["a"], "start_token": "<s>", "secret_word": "crane", "auth": "none", "token": 3}
    assert conceal(kwargs) == kwargs


def test_a_new_key_keeps_the_trial_but_a_new_secret_in_the_spec_may_be_another_game(monkeypatch):
    def identity(**kwargs):
        return experiment_of(BASE | {"env": {"id": "toys.py:Toy", "kwargs": kwargs}}, check=False).trials[0].identity

    monkeypatch.setenv("KEY", "first-key")
    first = identity(api_key="${env:KEY}")
    monkeypatch.setenv("KEY", "second-key")
    assert identity(api_key="${env:KEY}") == first
    assert identity(secret="crane") != identity(secret="slate")


def test_names_and_messages_hide_credentials():
    env = {"id": "toys.py:Toy", "kwargs": {"password": {"grid_search": ["open-sesame", "swordfish"]}}}
    arms = [trial.arm for trial in experiment_of(BASE | {"env": env}, check=False).trials]
    assert arms == ["default/password=hidden1", "default/password=hidden2"]
    with pytest.raises(InputError, match=r"^--set env.kwarg.api_key=\*\*\*: env.kwarg: unknown"):
        experiment_of(BASE, assignments=["env.kwarg.api_key=abracadabra"])
    assert redact("s3://me:a/b@bucket and db://me:${env:KEY}@host") == "s3://***@bucket and db://me:${env:KEY}@host"


def test_importing_us_switches_off_the_telemetry_of_onnxruntime(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    code = "import os, rl_service; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'; import rl_service.envs.skills"
    subprocess.run([sys.executable, "-c", code], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not [file for file in tmp_path.rglob("*") if "onnx" in str(file.relative_to(tmp_path)).lower()]
