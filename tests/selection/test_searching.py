import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg.linear.decomposing import decompose
from bayesreg.selection.searching import loo_ceilings
from tests.oracles import simulate


def greedy(terms, table, start="1", **options):
    """The search written out, with a fit for every formula."""

    def loo(chosen):
        return br.fit(f"y ~ {' + '.join([start, *chosen])}", table, **options).pointwise().sum()

    chosen, scores = [], [loo([])]
    while trials := {term: loo([*chosen, term]) for term in terms if term not in chosen}:
        if max(trials.values()) <= scores[-1]:
            break
        chosen.append(max(trials, key=trials.get))
        scores.append(max(trials.values()))
    return chosen, scores


@pytest.mark.parametrize("options", [{}, {"weights": "v"}, {"prior": br.priors.Flat()}], ids=str)
def test_the_search_equals_fitting_every_formula(table, options):
    terms = ["a", "b", "c", "d", "g", "poly(site, 2)"]
    result = br.forward_select(f"y ~ {' + '.join(terms)}", table, folds=None, **options)
    chosen, scores = greedy(terms, table, **options)
    assert result.terms == chosen
    assert set(chosen[:3]) == {"a", "b", "g"}
    np.testing.assert_allclose(result.path["elpd_loo"], scores)
    assert set(result.fit.design.terms) == set(chosen)
    assert np.isnan(result.optimism)


def test_the_search_on_more_columns_than_rows_equals_it_too():
    X, y = simulate(12, 15, noise=0.3)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        chosen, _ = greedy(list(table)[:-1], table)
        assert br.forward_select(br.Design.from_arrays(X, y), folds=None).terms == chosen


def test_outer_folds_repeat_the_whole_search(table):
    terms, halves = ["a", "b", "c", "d"], [table.iloc[:60], table.iloc[60:]]
    result = br.forward_select("y ~ a + b + c + d", table, folds=br.KFold(2, shuffle=False))
    inner = outer = 0
    for fold, (test, train) in enumerate([halves, halves[::-1]]):
        chosen, scores = greedy(terms, train)
        assert result.outer.folds["chosen"][fold] == chosen
        inner += scores[-1]
        outer += br.fit(f"y ~ {' + '.join(chosen)}", train).score(test)["elpd"]
    assert result.outer.score["elpd"] == pytest.approx(outer)
    assert result.optimism == pytest.approx(inner - outer)
    assert result.frequencies["a"] == 1


def test_a_search_through_noise_is_shown_to_be_optimistic():
    rng = np.random.default_rng(0)
    design = br.Design.from_arrays(rng.normal(size=(50, 60)), rng.normal(size=50))
    result = br.forward_select(design, most=4, folds=3, seed=0)
    assert len(result.terms) == 4
    assert result.path["gain"].sum() > 3
    assert result.optimism > result.path["gain"].sum()
    assert "optimism" in repr(result)


def test_an_interaction_waits_for_its_parts_and_kept_terms_stay(table):
    table["y"] += 9 * table["a"] * (table["d"] + 5)
    result = br.forward_select("y ~ a * d + c", table, keep=["c", "d"], folds=None)
    assert result.terms == ["a", "a:d"]
    assert "c" in result.fit.design.terms


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"most": 0}, "most=0"),
        ("y ~ a", {"keep": "z"}, "no term 'z'"),
        ("y ~ a", {"penalty": 3}, r"Ridge\(penalty"),
        ("y ~ 0 + a", {}, "Give keep="),
    ],
)
def test_mistakes_are_named(table, formula, options, message):
    with pytest.raises(br.InputError, match=message):
        br.forward_select(formula, table, **options)


@given(
    st.integers(0, 10_000),
    st.sampled_from([8, 15, 60]),
    st.integers(0, 3),
    st.sampled_from([1e-2, 1, 30]),
    st.sampled_from(["plain", "outlier", "collinear", "weighted", "unscaled", "unpenalised"]),
)
def test_no_exact_loo_passes_its_ceiling(seed, n, inside, noise, kind):
    X, y = simulate(n, inside + 3, seed, noise)
    y[0] += 20 * noise * (kind == "outlier")
    X[:, 1:] += 15 * X[:, :1] * (kind == "collinear")
    design = br.Design.from_arrays(
        X,
        y,
        weights=np.linspace(0.1, 9, n) if kind == "weighted" else None,
        standardize=kind != "unscaled",
        unpenalized=[0] * (kind == "unpenalised" and inside > 0),
    )
    start, rest = design.features[:inside], design.features[inside:]
    ceilings = loo_ceilings(decompose(design.select(start)), design.X[:, inside:])
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        exact = [br.fit(design.select([*start, term])).pointwise().sum() for term in rest]
    assert (ceilings >= exact).all()


def test_ceilings_are_close_enough_to_rule_terms_out():
    design = br.Design.from_arrays(*simulate(300, 8))
    ceilings = loo_ceilings(decompose(design.select(["x0", "x1"])), design.X[:, 2:])
    exact = [br.fit(design.select([0, 1, j])).pointwise().sum() for j in range(2, 8)]
    np.testing.assert_allclose(ceilings, exact, atol=1)


def test_a_search_stops_short_of_a_model_that_must_leave_rows_out():
    X, y = simulate(8, 11, noise=3)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y).iloc[[*range(8), 3]]
    table["g"] = list("abcdefghd")
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        assert br.fit("y ~ x0 + g", table).design.n == 8
        result = br.forward_select("y ~ x0 + x1 + g", table, keep="x0", folds=None)
    chosen, scores = greedy(["x1"], table, start="x0")
    assert result.terms == chosen
    np.testing.assert_allclose(result.path["elpd_loo"], scores)


def test_a_grouped_prior_may_name_terms_that_are_not_in_yet(table):
    prior = br.priors.GroupedRidge({"pair": ["b", 2]})
    found = br.forward_select("y ~ a + b + c", table, prior=prior, folds=None, seed=1)
    plain = br.forward_select("y ~ a + b + c", table, folds=None)
    assert found.path["term"][:3].tolist() == plain.path["term"][:3].tolist()
    with pytest.raises(br.InputError, match="lists 'typo'"):
        br.forward_select("y ~ a + b", table, prior=br.priors.GroupedRidge({"one": "typo"}))
