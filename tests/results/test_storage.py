"""Saving and loading: the same fit comes back, and a bad file is refused."""

import dataclasses
import io
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from scipy import sparse

import bayesreg as br
from bayesreg.results.netcdf import seal

RNG, N = np.random.default_rng(0), 50
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, N),
        "a/b": RNG.normal(size=N),
        "<script>": RNG.choice(["=SUM(A1)", "$x_1$", "é/\0"], N),
        "v": RNG.uniform(0.5, 2, N),
        "y": RNG.lognormal(size=N),
        "secret": "not in any formula",
    },
    index=[f"row/{i}" for i in range(N)],
)
X = RNG.normal(size=(N, 70))
FEW = {"engine": br.Exact(draws=30, chains=2), "seed": 5}
CASES = {
    "hostile names": lambda: (br.fit("y ~ `a/b` * `<script>`", TABLE, **FEW), TABLE),
    "bases and weights": lambda: (
        br.fit("log(y) ~ bs(x, df=5) + poly(`a/b`, 2)", TABLE, weights="v", **FEW),
        TABLE,
    ),
    "intercept only": lambda: (br.fit("y ~ 1", TABLE, **FEW), TABLE),
    "own priors": lambda: (
        br.fit(
            "y ~ 0 + x + v",
            TABLE.set_axis(pd.date_range("2024", periods=N)),
            prior=br.priors.Ridge(sigma_w=br.priors.HalfNormal(2)),
            family=br.families.Gaussian(sigma_eps=1.5),
            **FEW,
        ),
        TABLE,
    ),
    "wide arrays": lambda: (br.fit(br.Design.from_arrays(X, TABLE["y"].to_numpy()), **FEW), X),
    "sparse arrays": lambda: (
        br.fit(br.Design.from_arrays(sparse.csr_array(X[:, :5].clip(0)), X[:, 6]), **FEW),
        X[:, :5],
    ),
}


@pytest.fixture(scope="module")
def fit():
    return br.fit("y ~ log(x)", TABLE, **FEW)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def edit(path, change):
    """Change a saved file and give it a valid checksum, as anyone could."""
    content = io.BytesIO(path.read_bytes()[: -len(seal(b""))])
    with h5py.File(content, "r+") as file:
        change(file)
    path.write_bytes(content.getvalue() + seal(content.getvalue()))


def replacing_in_manifest(old, new):
    def change(file):
        text = file["bayesreg"].pop("manifest")[()].tobytes().decode()
        assert old in text
        file["bayesreg/manifest"] = np.frombuffer(text.replace(old, new).encode(), np.uint8)

    return change


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_answers_as_the_saved_one_did(case, tmp_path):
    fit, new = CASES[case]()
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert (loaded.prior, loaded.family, loaded.seed) == (fit.prior, fit.family, fit.seed)
    assert_frame_equal(loaded.summary(), fit.summary(), rtol=1e-10)
    assert_frame_equal(loaded.criteria(), fit.criteria(), rtol=1e-10)
    assert_frame_equal(loaded.predict(new), fit.predict(new), rtol=1e-10)
    assert loaded.pointwise().index.equals(fit.pointwise().index)
    assert loaded.idata.posterior.equals(fit.idata.posterior)


def test_arviz_opens_the_file_by_itself(fit, path):
    import arviz as az

    with az.from_netcdf(path) as tree:
        assert tree.posterior.dataset.equals(fit.idata.posterior.dataset.drop_dims("obs"))
        assert tree.observed_data["y"].to_pandas().to_dict() == TABLE["y"].to_dict()
        assert "w[log(x)]" in az.summary(tree, kind="stats").index


def test_the_draws_are_those_in_the_file_and_not_made_again(fit, path):
    edit(path, replacing_in_manifest('"seed": 5', '"seed": 6'))
    assert br.load(path).idata.posterior.equals(fit.idata.posterior)


def test_neither_unused_columns_nor_draws_by_rows_are_written(fit, tmp_path):
    fit.idata.log_likelihood["y"].to_numpy()
    fit.save(tmp_path / "fit.nc")
    assert b"not in any formula" not in (tmp_path / "fit.nc").read_bytes()
    for group in xr.load_datatree(tmp_path / "fit.nc").subtree:
        assert all(variable.size < 60 * N for variable in group.variables.values())


def test_a_file_can_be_saved_over_while_it_is_loaded_or_open(fit, path):
    loaded = br.load(path)
    with xr.open_datatree(path):
        dataclasses.replace(loaded, seed=9).save(path)
    assert br.load(path).seed == 9
    assert_frame_equal(loaded.summary(), fit.summary())


def test_an_interrupted_save_leaves_the_old_file(fit, path, monkeypatch):
    def interrupt(content):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr("bayesreg.results.netcdf.seal", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dataclasses.replace(fit, seed=9).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_flipped_bit_or_a_cut_anywhere_is_reported_as_damage(path):
    content = path.read_bytes()
    for position in [*range(8, len(content), 499), *range(len(content) - 85, len(content), 6)]:
        flipped = bytearray(content)
        flipped[position] ^= 1
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            with pytest.raises(br.InputError, match="is damaged"):
                br.load(path)


@pytest.mark.parametrize("resealed", [True, False])
def test_a_newer_format_asks_for_an_upgrade(path, resealed):
    if resealed:
        edit(path, lambda file: file.attrs.modify("bayesreg_format_version", 99))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["bayesreg_format_version"] = 99
    with pytest.raises(br.InputError, match=r"version 99.*Upgrade"):
        br.load(path)


def test_other_files_are_not_taken_for_fits(fit, tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    (tmp_path / "empty.nc").touch()
    with h5py.File(tmp_path / "other.nc", "w") as file:
        file["posterior/w"] = [1.0]
    for name in ("table.csv", "empty.nc", "other.nc"):
        with pytest.raises(br.InputError, match="not a saved fit"):
            br.load(tmp_path / name)
    with pytest.raises(br.InputError, match="No such file"):
        br.load(tmp_path / "absent.nc")


def test_code_put_into_the_formula_is_refused_and_not_run(path, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    edit(path, replacing_in_manifest("log(x)", json.dumps(code)[1:-1]))
    with pytest.raises(br.InputError):
        br.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["eval", "Gaussian"])
def test_a_prior_can_only_be_a_prior(path, kind):
    edit(path, replacing_in_manifest('"prior": {', f'"prior": {{"kind": "{kind}"}}, "was": {{'))
    with pytest.raises(br.InputError, match="is damaged"):
        br.load(path)


@pytest.mark.parametrize("how", ["link", "external", "unwritten"])
def test_an_array_must_lie_in_the_file_itself(path, tmp_path, how):
    (tmp_path / "raw").write_bytes(np.ones(N).tobytes())

    def change(file):
        file.move("bayesreg/design_y", "moved")
        if how == "link":
            file["bayesreg/design_y"] = h5py.SoftLink("/moved")
        else:
            external = str(tmp_path / "raw") if how == "external" else None
            file.create_dataset("bayesreg/design_y", (N,), float, external=external)

    edit(path, change)
    with pytest.raises(br.InputError, match="design_y is not"):
        br.load(path)
