import pickle
import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import families, priors
from bayesreg.builders import build_model
from bayesreg.engines.nuts.observed import Observed
from bayesreg.engines.nuts.user_models import checked_model
from tests.builders.densities import evaluator, random_point
from tests.engines.laplace.cases import FAMILIES, design_for, kind
from tests.engines.nuts.monte_carlo import assert_moments
from tests.oracles import simulate

MODELS = Path(__file__).parents[3] / "models"
DESIGN = br.Design.from_arrays(*simulate(30, 6))
TWINS = {
    "ridge": (priors.Ridge(), families.Gaussian()),
    "known_scales": (priors.Ridge(sigma_w=15), families.Gaussian(54)),
    "robust": (priors.Ridge(), families.StudentT()),
    "horseshoe": (priors.Horseshoe(), families.Gaussian()),
}


@pytest.mark.parametrize("name", TWINS)
def test_each_file_has_the_density_of_its_built_in_twin(name):
    own, twin = (
        checked_model(MODELS / f"{name}.py", DESIGN),
        build_model(DESIGN, *TWINS[name], form="plain"),
    )
    names = [rv.name for rv in twin.free_RVs]
    point = random_point({rv.name: rv.shape.eval() for rv in own.free_RVs}, seed=1)
    height, values = evaluator(own, names)(point)
    unconstrained = {
        n: x if n in ("w_std", "intercept_std") else np.log(x) for n, x in values.items()
    }
    # The logit of R² is 2 log σw plus other terms, and z is w over its SD.
    jacobian = np.log(2) * ("r2" in point)
    jacobian -= np.log(values["w_std"] / point["z"]).sum() if "z" in point else 0
    assert height + jacobian == pytest.approx(evaluator(twin, [])(unconstrained)[0], rel=1e-12)


def test_every_file_is_tested():
    assert {path.stem for path in MODELS.glob("*.py")} == {*TWINS, "varying_noise"}


@pytest.mark.parametrize("family", FAMILIES, ids=kind)
def test_a_likelihood_that_is_a_built_in_family_is_recognised(family):
    design = design_for(family, n=20)
    observed = Observed(build_model(design, family=family, form="plain"), design)
    rng = np.random.default_rng(0)
    draws = {name: rng.random((5, *v.shape.eval())) for name, v in observed.stored.items()}
    assert type(observed.family(draws)) is type(family)
    assert observed.follows_rows(draws)


def test_a_file_scores_predicts_and_refits_like_its_twin(capsys):
    X, y = simulate(30, 2)
    X[7] += 6
    design = br.Design.from_arrays(X, y)
    build = runpy.run_path(str(MODELS / "known_scales.py"))["build"]
    build.__globals__.update(SIGMA_EPS=1.0, SIGMA_W=5.0)
    fit = br.fit(design, model=build, seed=1, progress=True)
    exact = br.fit(design, prior=priors.Ridge(sigma_w=5), family=families.Gaussian(1))
    assert_moments(fit.idata["posterior"]["w"].values[..., 0], *exact.summary().iloc[1, :2])
    expected = exact.predict(X[:3])
    assert fit.predict(X[:3])["mean"].tolist() == pytest.approx(expected["mean"].tolist(), abs=0.03)
    assert fit.posterior.psis_loo().pareto_k[7] > 0.7
    loo = fit.criterion("loo")
    assert "Refitting for LOO: row 1 of" in capsys.readouterr().err
    assert (loo.note, loo.pareto_k[7]) == ("", 0)
    assert loo.elpd == pytest.approx(exact.criterion("loo").elpd, abs=1 / np.sqrt(10))
    assert fit.plug_in.n_parameters == pytest.approx(exact.plug_in.df, abs=4 * np.sqrt(6 / 1000))


@pytest.fixture(scope="module")
def varying(tmp_path_factory):
    """A fit of a copy of the model file that leaves a mark whenever it is run."""
    folder, rng = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    mark = f"\nopen({str(folder / 'ran')!r}, 'w').close()\n"
    (folder / "model.py").write_text((MODELS / "varying_noise.py").read_text() + mark)
    x = rng.normal(size=150)
    table = {"x": x, "y": rng.normal(1 + 2 * x, np.exp(0.7 * x))}
    return br.fit("y ~ x", table, model=folder / "model.py", seed=1), table, folder


def test_noise_that_varies_is_found_scored_and_predicted(varying):
    fit, table, _ = varying
    draws = {name: x.values.ravel() for name, x in fit.idata["posterior"].data_vars.items()}
    noise = draws["sigma_eps"] * np.exp(fit.design.X * draws["noise_slope"])
    law = stats.norm(draws["intercept"] + table["x"][:, None] * draws["w"], noise)
    terms = law.logpdf(table["y"][:, None])
    waic = special.logsumexp(terms, axis=1, b=1 / 4000) - terms.var(axis=1, ddof=1)
    assert fit.pointwise("waic").to_numpy() == pytest.approx(waic)
    slope = fit.summary().loc["noise_slope[x]"]
    assert 0 < slope["lower"] < slope["mean"] == pytest.approx(draws["noise_slope"].mean())
    found = fit.predict({"x": table["x"][:4]})
    assert found["mean"].to_numpy() == pytest.approx(law.mean()[:4].mean(axis=1))
    variance = (law.var().mean(axis=1) + law.mean().var(axis=1))[:4]
    assert found["sd"].to_numpy() == pytest.approx(np.sqrt(variance), rel=4 / np.sqrt(2 * 4000))
    assert br.compare({"ridge": br.fit(fit.design), "own": fit}).table.index[0] == "own"


def test_loading_never_runs_the_model_file(varying):
    fit, _, folder = varying
    fit.save(folder / "fit.nc")
    (folder / "ran").unlink()
    loaded, new = br.load(folder / "fit.nc"), {"x": [0.0, 2.0]}
    assert loaded.criteria().equals(fit.criteria())
    assert pickle.loads(pickle.dumps(fit)).criteria().equals(fit.criteria())
    with pytest.raises(br.InputError, match="model="):
        loaded.predict(new)
    assert not (folder / "ran").exists()
    assert (
        br.load(folder / "fit.nc", model=folder / "model.py").predict(new).equals(fit.predict(new))
    )
    with pytest.raises(br.InputError, match="not the model that the fit came from"):
        br.load(folder / "fit.nc", model=MODELS / "ridge.py")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pm.Normal('w', 0, undefined)", "at line 4: NameError"),
        ("return None", "returned NoneType"),
        ("pm.Normal('w')", "one observed variable.*none"),
        ("pm.Normal('y', pm.Normal('a'), observed=design.y + 1)", "does not observe design.y"),
        ("pm.Normal('y', observed=design.y)", "nothing to learn"),
        ("pm.Normal('y', 0, pm.Normal('s', -1), observed=design.y)", "density of y is not finite"),
        ("pm.Normal('y', pm.Normal('w'), observed=design.y)", r"needs shape \(6,\)"),
        ("pm.Normal('y',", "failed.*SyntaxError"),
    ],
)
def test_a_faulty_model_is_refused_with_its_fault(tmp_path, body, message):
    text = f"import pymc as pm\ndef build(design):\n with pm.Model() as m:\n  {body}\n return m\n"
    (tmp_path / "model.py").write_text(text)
    with pytest.raises(br.InputError, match=message):
        br.fit(DESIGN, model=tmp_path / "model.py")


def test_what_is_not_a_model_for_this_design_is_refused(tmp_path):
    (tmp_path / "empty.py").touch()
    weighted = br.Design.from_arrays(*simulate(30, 6), weights=np.arange(1, 31))
    for design, model, message in [
        (DESIGN, tmp_path / "missing.py", "no model file"),
        (DESIGN, tmp_path / "empty.py", "no function build"),
        (DESIGN, pm.Model(), "got a Model"),
        (weighted, MODELS / "ridge.py", "has weights, but the model does not use them"),
    ]:
        with pytest.raises(br.InputError, match=message):
            br.fit(design, model=model)


@pytest.mark.parametrize(("terms", "noise"), [("(1 | g)", None), ("s(z)", None), ("z", "~ z")])
def test_a_model_that_would_ignore_terms_or_the_noise_is_refused(terms, noise):
    table = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 40)), strict=True))
    table["g"] = np.arange(40) % 5
    design = br.Design.from_formula(f"y ~ x + {terms}", table, noise=noise)
    with pytest.raises(br.InputError, match="reads only its plain columns"):
        checked_model(Path(__file__).parents[3] / "models" / "ridge.py", design)
    assert checked_model(build_model, design).observed_RVs
