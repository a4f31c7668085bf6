"""What only a real process shows: imports, signals and pipes."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
COMMAND = [sys.executable, "-m", "bayesreg"]


def imported(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], **PIPES)
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    modules = imported("fit", "--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "pyarrow"}


def test_an_exact_fit_imports_no_sampler_and_no_plotting(run):
    modules = imported("fit", "diabetes.csv", "-f", "y ~ .")
    assert "pandas" in modules
    assert not modules & {"pymc", "pytensor", "arviz", "matplotlib", "numba", "scipy.stats"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_long_work_is_announced_and_ctrl_c_ends_it_quietly():
    waiting = [*COMMAND, "fit", "-", "-f", "y ~ ."]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, **PIPES) as process:
        assert process.stderr.readline() == "Reading the table ...\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert process.stderr.read().strip() == ""


def test_a_closed_pipe_ends_it_quietly(run):
    with subprocess.Popen([*COMMAND, "fit", "diabetes.csv", "-f", "y ~ ."], **PIPES) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
        assert process.wait(30) == 141


def test_example_writes_the_table_that_the_analyses_use(run):
    assert "Efron" in run("example", "--out", "new").out
    assert Path("new/diabetes.csv").read_bytes() == Path("diabetes.csv").read_bytes()


def test_example_keeps_a_table_of_the_users_own(run):
    Path("diabetes.csv").write_text("mine")
    assert run("example").code == 2
    assert Path("diabetes.csv").read_text() == "mine"


def test_the_reference_page_lists_every_option():
    import typer

    from bayesreg.cli.app import app

    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag[:2] == "--"]
        assert [flag for flag in flags if flag[2:].removeprefix("no-") not in page] == [], name
