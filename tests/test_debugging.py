"""Finding a fault in one's own env: `tune --debug`, and what an ordinary run keeps."""

import os
import subprocess

import pytest

from rl_service.trial.transcript import Transcript
from tests.lab import noise_in
from tests.recorded import Recorded

CHATTY = """import os
from toys import Toy

class Chatty(Toy):
    def __init__(self, how="", api_key=""):
        self.how, self.api_key, self.steps = how, api_key, 0

    def respond(self, action):
        self.steps += 1
        if self.steps == 30:
            print(f"process {os.getpid()} runs {__file__} with the key {self.api_key}")
            os.write(2, b"native code speaks\\n")
            if self.how == "pause":
                breakpoint()
            if self.how == "divide":
                return self.steps / 0, False
            if self.how == "die":
                os._exit(3)
        return 0.0, False
"""


def write_chatty(lab, how="", **sections):
    (lab.work / "chatty.py").write_text(CHATTY)
    env = {"id": "chatty.py:Chatty", "kwargs": {"how": how, "api_key": "made-up-key"}}
    return lab.write_spec(env=env, stop={"env_steps": 200}, **sections)


def test_a_session_leaves_the_callers_breakpoints_alone(ray_cluster):
    assert "ray" not in os.environ.get("PYTHONBREAKPOINT", "")


def test_debug_stops_at_a_breakpoint_in_the_users_own_file_even_with_remote_runners(lab):
    spec = write_chatty(lab, "pause", seeds=3, resources={"num_env_runners": 1, "num_envs_per_env_runner": 1})
    command = lab.start("tune", spec, "--debug", stdin=subprocess.PIPE)
    command.process.communicate(b"p self.steps * 1111\ncontinue\ncontinue\ncontinue\n")
    text = command.finish()
    assert f"process {command.process.pid} runs {lab.work / 'chatty.py'} " in text
    assert "(Pdb) 33330" in text and "finished at 200 steps" in text
    assert not lab.folders() and [folder.status().state for folder in lab.folders("spec.smoke")] == ["finished"]
    assert not lab.processes()


@pytest.mark.slow
def test_the_users_line_and_prints_come_back_from_a_remote_runner(lab):
    shares = dict.fromkeys(("num_cpus_for_main_process", "num_cpus_per_env_runner"), 0.5)
    remote = {"resources": {"num_env_runners": 1} | shares}
    text = lab.run("tune", write_chatty(lab, "divide", variants={"remote": remote}), "--num-cpus", 1, expect=1)
    assert (
        "failed: chatty.py, line 16: RuntimeError: in env runner 1: ZeroDiv" in text
        and "speaks" not in text
        and not noise_in(text)
    )
    [folder] = lab.folders()
    first_lines = (folder.artifacts / "error.txt").read_bytes().decode().splitlines()[:2]
    assert first_lines == ["chatty.py, line 16", "    return self.steps / 0, False"]
    printed = folder.printed.read_bytes().decode()
    assert "with the key ***" in printed and "native code speaks" in printed


@pytest.mark.slow
def test_debug_takes_the_trial_that_failed_and_the_last_words_of_a_crash_are_kept(lab):
    variants = {name: {"env": {"kwargs": {"how": name}}} for name in ("fine", "divide", "die")}
    spec = write_chatty(lab, variants=variants)
    lab.run("tune", spec, "--num-cpus", 1, expect=1)
    for folder in lab.folders():
        assert "native code speaks" in folder.printed.read_bytes().decode()
    text = lab.run("tune", spec, "--debug", expect=1)
    assert "Debugging spec: divide/seed=0" in text and f'File "{lab.work / "chatty.py"}", line 16' in text


def test_a_flood_of_prints_keeps_its_start_and_its_end(tmp_path):
    folder = Recorded(tmp_path).log("default/seed=0", {})
    transcript = Transcript(folder)
    for batch in range(3):
        os.write(1, "".join(f"line {batch} {i}\n" for i in range(50_000)).encode())
        transcript.save()
    transcript.close()
    kept = folder.printed.read_bytes()
    assert kept.startswith(b"line 0 0\n") and kept.endswith(b"line 2 49999\n")
    assert len(kept) < 600_000 and kept.count(b"left out here") == 1
