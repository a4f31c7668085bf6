"""Files that were saved earlier still load, and give the numbers they gave then."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.results.netcdf import FORMAT_VERSION
from tests.fixtures.make import answers

FIXTURES = Path(__file__).parent.parent / "fixtures"
CURRENT = FIXTURES / f"format-{FORMAT_VERSION}"
SAVED = sorted(FIXTURES.glob("*/*.nc"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.parametrize("again", [False, True], ids=["as kept", "saved again"])
def test_a_kept_file_gives_its_old_numbers(path, again, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    fit = br.load(path)
    if again:
        fit.save(tmp_path / "fit.nc")
        fit = br.load(tmp_path / "fit.nc")
    for name, table in answers(fit, pd.DataFrame(expected["new"])).items():
        old = pd.DataFrame(**expected["answers"][name])
        assert_frame_equal(pd.DataFrame(**table), old, rtol=1e-6, atol=1e-9, obj=name)


def test_a_samplers_groups_open_without_bayesreg():
    tree = xr.load_datatree(CURRENT / "nuts.nc")
    for group in ("posterior", "sample_stats", "observed_data"):
        whole = br.load(CURRENT / "nuts.nc").idata[group].dataset
        assert tree[group].dataset.equals(whole[list(tree[group].data_vars)])
    assert tree["sample_stats"]["diverging"].dtype == bool


def test_a_new_process_predicts_without_pymc_or_xarray(tmp_path):
    script = """
import json, sys, pandas as pd, bayesreg as br
new = pd.DataFrame(json.loads(sys.argv[1]))
print(json.dumps([br.load(path).predict(new)["mean"].tolist() for path in sys.argv[2:]]))
assert not {"pymc", "xarray"} & sys.modules.keys()
"""
    paths = [CURRENT / "exact.nc", CURRENT / "nuts.nc"]
    kept = [json.loads(path.with_suffix(".json").read_text()) for path in paths]
    command = [sys.executable, "-c", script, json.dumps(kept[0]["new"]), *paths]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    for means, expected in zip(json.loads(done.stdout), kept, strict=True):
        assert means == pytest.approx(
            pd.DataFrame(**expected["answers"]["predictions"])["mean"].tolist()
        )


def test_a_formula_of_format_1_keeps_its_meaning_when_it_is_fitted_again():
    path = FIXTURES / "format-1" / "meanings.nc"
    expected = json.loads(path.with_suffix(".json").read_text())["first 20 rows"]
    assert br.fit(br.load(path).design.subset(slice(20))).coef.tolist() == pytest.approx(expected)
