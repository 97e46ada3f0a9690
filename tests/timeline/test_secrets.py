"""No file and no bug report holds a program's arguments, or a credential."""

import json
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import cli, run, wait_until
from timelines import report

from gpuprobe import Timeline, span
from gpuprobe._secrets import without_secrets
from gpuprobe.distributed import get_gpu_info

pytestmark = pytest.mark.gpu_sim("single")
SECRET = "tr0ub4dor"


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach https://ann:{}@host.example/repo.git",
        "https://{}@host.example/repo.git is gone",
        "redis://:p@ss{}@10.0.0.1:6379/0",
        "ann:{}@db.example refused",
        "403 for url: https://s3.example/a?X-Amz-Signature={}&b=1",
        "Max retries exceeded with url: /v1/models?key={} (Caused by a timeout)",
        "headers were {{'Authorization': 'Bearer {}'}}",
        "unrecognized arguments: --hf-token {}",
        "bad override wandb.api_key={}",
        '{{"password": "{} and more"}}',
        "Invalid token hf_abcdefghijkl{}",
        "Command '['train', '-p', '{}']' returned non-zero exit status 1.",
        "Command 'P={} train' timed out after 5 seconds",
        "Authorization: Token {}",
        "ApiKey {}",
        "Cookie: a=1; sessionid={}",
        "Invalid header value b'Token {}\\n'",
        "Server=db;Uid=sa;Pwd={};",
        "cannot connect as scott/{}@db:1521",
        "[('password', '{}')]",
        "Invalid API key provided: {}",
        "Incorrect password '{}'",
        "the token that you gave is wrong: {}",
        "login(key='{}')",
        "api_key  = {}",
        "password:\n{}",
        "curl -u bob:{}",
        "failed: ['wandb', 'login', '{}']",
        "https://h/x?{}",
        "404 for https://hooks.slack.com/services/T0/B0/{}",
        "wJalrXUtnFEMI/K7MDENG/bPxRfiCYE{} is refused",
    ],
)
def test_an_exceptions_text(tmp_path, text):
    with pytest.raises(OSError, match=SECRET), Timeline(tmp_path) as timeline:
        raise OSError(text.format(SECRET))
    assert SECRET not in timeline.path.read_text()
    assert "it raised OSError: " in timeline.path.read_text()
    assert " in test_an_exceptions_text (test_secrets.py, line" in timeline.path.read_text()


def test_the_users_own_ending(tmp_path):
    with Timeline(tmp_path) as timeline:
        timeline.stop(f"wrong password {SECRET}")
    assert report(tmp_path)["processes"][0]["ending"] == "wrong password ***"


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a total capacity of 79.11 GiB",
        "See https://pytorch.org/docs/stable/notes/cuda.html#environment-variables",
        "No such file or directory: '/data/run-12/model-00001-of-00004.safetensors'",
        "max_tokens=4096 is more than the tokenizer allows",
        "WorkNCCL(SeqNum=1234, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600012 milliseconds",
        "Caught KeyError in DataLoader worker process 0. KeyError: 'labels'",
        "'HF_TOKEN'",
        'Missing key(s) in state_dict: "layer.0.key.weight"',
        "Asking to pad but the tokenizer does not have a padding token. Please select one.",
        "No such file or directory: '/run/secrets/My Data/token.json'",
        "The client socket cannot connect to login-01:29500 in the backward pass (try 2)",
    ],
)
def test_what_tells_the_cause_stays(text):
    assert without_secrets(text) == text


def test_a_plain_word_goes_after_password_even_where_key_comes_first():
    assert without_secrets("no key for password swordfish") == "no key for password ***"


def test_the_value_of_a_secret_variable_or_option(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "opensesame")
    monkeypatch.setattr(sys, "argv", ["train.py", "--db-password=swordfish", "--name", "llama-3"])
    assert without_secrets("opensesame, swordfish, llama-3") == "***, ***, llama-3"


def test_a_failed_commands_arguments(tmp_path):
    with pytest.raises(subprocess.CalledProcessError), Timeline(tmp_path) as timeline:
        subprocess.run(["false", SECRET], check=True)
    assert SECRET not in timeline.path.read_text()
    assert "'false ***' returned" in report(tmp_path)["processes"][0]["ending"]


def test_a_command_line_that_is_taken_for_a_program(tmp_path):
    with pytest.raises(FileNotFoundError), Timeline(tmp_path):
        subprocess.run(f"./nope connect {SECRET}", check=True)
    assert "directory: './nope ***' in" in report(tmp_path)["processes"][0]["ending"]


def test_a_url_as_a_spans_name(tmp_path):
    with Timeline(tmp_path) as timeline, span(f"get https://ann:{SECRET}@host/a"):
        pass
    assert [*timeline.summary()] == ["get https://***@host/a"]
    assert SECRET not in timeline.path.read_text()


def test_what_record_writes(tmp_path):
    options = "--timeline", tmp_path, "-o", tmp_path / "run.csv"
    done = cli("record", *options, "--", "true", "--hf-token", SECRET)
    cli("report", tmp_path, "--trace", tmp_path / "trace.json")
    written = [done.stderr, *(path.read_text() for path in tmp_path.iterdir())]
    assert len(written) == 4
    assert not any(SECRET in text for text in written)


def test_a_neighbours_arguments_are_in_the_table_alone(gpu_sim, tmp_path):
    command = [sys.executable, "-c", "input()", "--api-key", SECRET]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        gpu_sim.gpus[0].add_process(child.pid, 1 << 30, name=" ".join(command))
        assert SECRET in cli("--json").stdout
        cli("record", "--timeline", tmp_path, "--", "sleep", 0.3)
        cli("capture", "-o", tmp_path / "capture.json")
        doctor = cli("doctor", "--json", status=None).stdout
        texts = [
            doctor,
            cli("doctor", status=None).stdout,
            *map(Path.read_text, tmp_path.iterdir()),
        ]
        child.communicate(b"\n")
    assert str(child.pid) in doctor
    assert not any(SECRET in text for text in texts)


def test_a_workers_variables(monkeypatch):
    monkeypatch.setenv("CUDAQ_API_KEY", SECRET)
    monkeypatch.setenv("CUDA_MIRROR", f"https://ann:{SECRET}@host")
    monkeypatch.setenv("CUDA_MODULE_LOADING", "LAZY")
    variables = get_gpu_info()["env_vars"]
    assert SECRET not in json.dumps(variables)
    assert variables["CUDA_MODULE_LOADING"] == "LAZY"


def test_a_file_that_is_written_anew_keeps_its_mode(tmp_path):
    with Timeline(tmp_path, detail="64KiB") as timeline:
        wait_until(lambda: timeline.path.stat().st_size)
        timeline.path.chmod(0o600)
        with timeline.path.open() as first:  # Kept open, so that its inode is not used again.
            while timeline.path.samefile(f"/proc/self/fd/{first.fileno()}"):
                for _ in range(300):
                    with span("step"):
                        pass
                time.sleep(0.02)
    assert stat.S_IMODE(timeline.path.stat().st_mode) == 0o600


def test_a_trace_that_is_replaced_keeps_its_mode(tmp_path):
    run("sh", "-c", "umask 077; touch trace.json", cwd=tmp_path)
    with Timeline() as timeline:
        timeline.save_trace(tmp_path / "trace.json")
    assert stat.S_IMODE((tmp_path / "trace.json").stat().st_mode) == 0o600
