import asyncio
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import click
import pytest
from click.testing import CliRunner

from langchain_cove.cli import main
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import Oracle

DRAFT = "The capital of Peru is Lima. Enjoy Łódź!"
requires_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def run_cove(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"):
    with LoopbackModel(Oracle()) as server:
        env = os.environ | {"PYTHONIOENCODING": encoding, "PYTHONUNBUFFERED": "", "COVE_MODEL": "openai:any"}
        model_flags = ["--base-url", server.url] if arguments[0] == "check" else []
        command = [sys.executable, "-m", "langchain_cove.cli", *arguments, *model_flags]
        return subprocess.run(command, input=DRAFT.encode(), stdout=stdout, stderr=stderr, env=env)


@pytest.mark.parametrize("flags", [[], ["--answer-only"]])
def test_unencodable_output_is_escaped_and_check_exits_with_0(flags):
    process = run_cove("check", "-", *flags, encoding="cp1252")
    assert process.returncode == 0
    assert r"Enjoy \u0141ód\u017a!" in process.stdout.decode("cp1252")


@requires_dev_full
@pytest.mark.parametrize("arguments", [["check", "-"], ["--help"], ["--version"], ["rank", "--help"]])
def test_full_stdout_prints_one_error_line_and_exits_with_3(arguments):
    with open("/dev/full", "wb") as full_device:
        process = run_cove(*arguments, stdout=full_device)
    assert process.returncode == 3 and b"Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1] == b"Error: OSError: [Errno 28] No space left on device"


@requires_dev_full
@pytest.mark.parametrize(("arguments", "status"), [(["check", "-"], 3), (["check"], 2)])
def test_full_stderr_exits_with_an_error_status(arguments, status):
    with open("/dev/full", "wb") as full_device:
        assert run_cove(*arguments, stderr=full_device).returncode == status


def test_closed_pipe_exits_with_141_and_no_message():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as pipe:
        process = run_cove("--help", stdout=pipe)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize("error", [KeyError("x"), EOFError(), click.Abort(), SystemExit(1), asyncio.CancelledError()])
@pytest.mark.parametrize("command", ["ask ?", "check -", "rank - --by size", "batch - -o out", "eval - -o out"])
def test_unexpected_exception_prints_one_line_and_exits_with_3(command, error, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("langchain_cove.cli.builders.load_model", Mock(side_effect=error))
    rows = '{"draft": "a", "label": "pass"}\n{"draft": "b", "label": "pass"}'
    result = CliRunner().invoke(main, f"{command} --model openai:any", rows)
    assert (result.exit_code, result.stderr.count("Error: " + type(error).__name__)) == (3, 1)


@pytest.mark.parametrize("command", main.commands)
def test_help_does_not_import_langchain(command):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "langchain_cove.cli", command, "--help"], capture_output=True
    )
    assert process.returncode == 0 and b"langchain_core" not in process.stderr
