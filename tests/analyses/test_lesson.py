"""The notebook runs, and what it tells the student is true."""

import json
import warnings
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from kit.study import FOLDER
from matplotlib import pyplot

import bayesreg as br

NOTEBOOK = json.loads((FOLDER / "lesson.ipynb").read_text(encoding="utf-8"))
CELLS = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]


@pytest.fixture(scope="module")
def lesson():
    """The variables that the code cells leave behind."""
    variables = {}
    pyplot.switch_backend("agg")
    with warnings.catch_warnings():
        # Draws differ between machines, and one Pareto k may pass 0.7 by chance.
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        for cell in CELLS:
            exec(compile("".join(cell["source"]), f"lesson.ipynb, {cell['id']}", "exec"), variables)
    pyplot.close("all")
    return SimpleNamespace(**variables)


def test_the_notebook_stores_no_outputs():
    assert [cell["id"] for cell in CELLS if cell["outputs"] or cell["execution_count"]] == []


def test_pymcs_map_is_ridge_at_the_squared_ratio(lesson):
    wanted = br.ridge(lesson.design, penalty=0.15**2).coef.to_numpy()
    assert lesson.ridge(0.15**2) == pytest.approx(wanted, abs=1e-10)
    assert lesson.w_map == pytest.approx(wanted, abs=1e-4)
    assert abs(lesson.ridge(0.15) - wanted).max() > 0.1


def test_the_map_collapses_once_the_prior_scale_is_free(lesson):
    local, collapsed = lesson.modes.values()
    assert local.posterior["sigma_w"].item() > 0.5
    assert collapsed.posterior["sigma_w"].item() < 1e-4
    assert abs(collapsed.posterior["w"]).max() < 1e-4
    assert collapsed.optimizer_result["fun"].item() < local.optimizer_result["fun"].item()


def test_the_draws_have_the_exact_posterior_means(lesson):
    found = az.summary(lesson.idata, var_names=["w", "sigma_eps", "sigma_w"], round_to="none")
    exact = lesson.fit.summary()["mean"][[*lesson.design.coef_names, "sigma_eps", "sigma_w"]]
    assert (abs(found["mean"] - exact.to_numpy()) < 4.5 * found.mcse_mean).all()
    assert found.r_hat.max() < 1.02


def test_waic_and_loo_from_the_draws_are_the_exact_ones(lesson):
    # Each tenth of the draws gives its own estimate, and their scatter the Monte Carlo error.
    batches = np.array(np.split(lesson.log_lik, 10, axis=1))
    scatter = {
        "waic": np.log(np.exp(batches).mean(axis=2)) - batches.var(axis=2),
        "loo": -np.log(np.exp(-batches).mean(axis=2)),
    }
    for kind, found in {"waic": lesson.waic, "loo": lesson.loo.elpd}.items():
        error = scatter[kind].sum(axis=1).std(ddof=1) / np.sqrt(len(batches))
        assert found == pytest.approx(lesson.fit.pointwise(kind).sum(), abs=6 * error), kind


def test_the_lessons_aic_is_the_packages_at_the_same_scales(lesson):
    closed = br.ridge(lesson.design, penalty=lesson.penalty, sigma_eps=lesson.noise)
    # Told σε, the package does not charge for it.
    assert lesson.aic == pytest.approx(-closed.aic / 2 - 1, rel=1e-10)
