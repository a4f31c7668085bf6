"""Each command as a whole process, beside a script that does the like with other libraries."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from unittest import mock

from sklearn.linear_model import BayesianRidge

import bayesreg as br
from benchmarks.harness import Result, main, seconds, simulate, table_of

SIZES = [(442, 10)]
FORMULA = ("--formula", "y ~ .")
READ = "import pandas as pd; X = pd.read_csv('t.csv'); y = X.pop('y')\n"
SKLEARN_FIT = READ + (
    "from sklearn.linear_model import BayesianRidge\n"
    "print(BayesianRidge().fit((X - X.mean()) / X.std(), y).coef_)"
)
SKLEARN_PREDICT = """
import pickle, pandas as pd
mean, sd = pickle.load(open('fit.pkl', 'rb')).predict(pd.read_csv('new.csv'), return_std=True)
pd.DataFrame({'mean': mean, 'sd': sd}).to_csv('peer.csv')
"""
STATSMODELS_COMPARE = """
import pandas as pd, statsmodels.formula.api as smf
table = pd.read_csv('t.csv')
print([smf.ols(formula, table).fit().aic for formula in ('y ~ x0', 'y ~ x0 + x1')])
"""
PLOTS = """
import arviz as az, matplotlib.pyplot as plt
plt.switch_backend('agg')
plots = [
    az.plot_forest(drawn, var_names='w', combined=True),
    az.plot_rank(drawn, var_names=['sigma_eps', 'sigma_w']),
    az.plot_ppc_dist(drawn, num_samples=20),
    az.plot_loo_pit(drawn),
    az.plot_khat(az.loo(drawn)),
]
for number, plot in enumerate(plots):
    plot.savefig(f'{number}.svg')
plt.close('all')
az.summary(drawn).to_html('summary.html')
"""
PYMC = f"""{READ}
import pymc as pm
with pm.Model():
    sigma_eps, sigma_w = pm.HalfNormal('sigma_eps', y.std()), pm.HalfNormal('sigma_w', y.std())
    w = pm.Normal('w', 0, sigma_w, shape=X.shape[1])
    mean = pm.Flat('intercept') + ((X - X.mean()) / X.std()).to_numpy() @ w
    pm.Normal('y', mean, sigma_eps, observed=y.to_numpy())
    drawn = pm.sample(chains=4, random_seed=1, progressbar=False)
    pm.compute_log_likelihood(drawn, progressbar=False)
    pm.sample_posterior_predictive(drawn, extend_inferencedata=True, progressbar=False)
{PLOTS}"""


def _python(*arguments, budget=1.5):
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), budget=budget)


def _command(*arguments, **options):
    return _python("-m", "bayesreg", *arguments, **options)


def _table(n, p):
    return table_of(*simulate(n, p))


@contextmanager
def _folder_with(table):
    """Work in a new folder that holds `table` as t.csv. Gives its size in words."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table.to_csv("t.csv", index=False)
        yield f"{len(table):,} × {table.shape[1] - 1:,}"


def logistic():
    """With an empty compile cache, which a fit that samples would have to fill."""
    table = _table(442, 10)
    with _folder_with(table.assign(y=1 * (table["y"] > table["y"].median()))) as size:
        with mock.patch.dict(os.environ, PYTENSOR_FLAGS="base_compiledir=cache"):
            ours = _command("fit", "t.csv", *FORMULA, "--family", "bernoulli", budget=4)
        peer = _command("fit", "t.csv", *FORMULA, budget=4)
        yield Result("bayesreg fit, logistic", size, ours, "our Gaussian command", peer, 1 / 1.5)


def fit():
    for shape in SIZES:
        with _folder_with(_table(*shape)) as size:
            ours, peer = _command("fit", "t.csv", *FORMULA), _python("-c", SKLEARN_FIT)
            yield Result("bayesreg fit, with LOO", size, ours, "BayesianRidge, no LOO", peer, 2)


def predict():
    table = _table(442, 10)
    with _folder_with(table), open("fit.pkl", "wb") as file:
        br.fit("y ~ .", table).save("fit.nc")
        pickle.dump(BayesianRidge().fit(table.drop(columns="y"), table["y"]), file)
        file.flush()
        for rows in (200_000,):
            _table(rows, 10).drop(columns="y").to_csv("new.csv", index=False)
            ours = _command("predict", "fit.nc", "new.csv", "--out", "ours.csv")
            peer = _python("-c", SKLEARN_PREDICT)
            yield Result("bayesreg predict", f"{rows:,} × 10", ours, "BayesianRidge", peer, 2)


def compare():
    for shape in SIZES:
        with _folder_with(_table(*shape)) as size:
            ours = _command("compare", "t.csv", "-f", "y ~ x0", "-f", "y ~ x0 + x1", budget=1)
            peer = _python("-c", STATSMODELS_COMPARE, budget=1)
            yield Result("bayesreg compare, two formulas", size, ours, "statsmodels' AIC", peer, 2)


def report():
    """ArviZ is handed its draws × rows arrays ready made."""
    for shape in SIZES:
        with _folder_with(table := _table(*shape)) as size:
            fitted = br.fit("y ~ .", table, seed=1)
            fitted.save("fit.nc")
            drawn = fitted.idata.load()
            drawn.to_netcdf("peer.nc")
            ours = _command("report", "fit.nc", "--out", "ours")
            peer = _python("-c", f"import arviz as az; drawn = az.from_netcdf('peer.nc')\n{PLOTS}")
            yield Result("bayesreg report", size, ours, "ArviZ's plots", peer, 2)


def crosscheck():
    """With PyTensor's cache filled by a first run. The peer has no MAP and no exact answer."""
    run = ("crosscheck", "t.csv", *FORMULA, "--seed", "1", "--out", "ours")
    for shape in SIZES:
        with _folder_with(_table(*shape)) as size:
            if shape == SIZES[0]:
                _command(*run[:-2])
                _python("-c", PYMC.removesuffix(PLOTS))
            ours, peer = _command(*run), _python("-c", PYMC)
            yield Result("bayesreg crosscheck, with its report", size, ours, "PyMC, ArviZ", peer, 2)


JOBS = [fit, logistic, predict, compare, report, crosscheck]

if __name__ == "__main__":
    main(JOBS)
