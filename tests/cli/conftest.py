import json
import shutil
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from bayesreg.cli.app import app
from tests.rigs import DIABETES


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in this process, in a new folder that holds diabetes.csv."""
    shutil.copy(DIABETES, tmp_path)
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, stdin=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return invoke
