import json

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import families, priors
from bayesreg.descriptions import Description
from bayesreg.model.model import describe_model
from tests.engines.laplace.cases import FAMILIES, design_for, kind

TABLE = pd.DataFrame(
    {
        "a": [0.1, 0.5, -1.0, 2.0, 0.3, 1.1],
        "b": [3.0, 1.0, 4.0, 1.0, 5.0, 9.0],
        "site": list("uvwuvw"),
        "y": [1, 0, 2, 1, 0, 1],
    },
    index=list("pqrstu"),
)
SHRINKING = [priors.Ridge(), priors.Lasso(), priors.Horseshoe(), priors.GroupedRidge({"g": [0]})]


def resolve(*described):
    model = describe_model(*described)
    return model.prior, model.family


@pytest.mark.parametrize("prior", SHRINKING, ids=kind)
@pytest.mark.parametrize("family", FAMILIES, ids=kind)
def test_resolved_defaults_stay_put_and_survive_json(family, prior):
    design = design_for(family)
    resolved = resolve(design, prior, family)
    assert resolve(design, *resolved) == resolved
    for description in resolved:
        assert Description.from_dict(json.loads(json.dumps(description.to_dict()))) == description


@pytest.mark.parametrize("p", [1, 30])
@pytest.mark.parametrize(("family", "spread"), [(FAMILIES[2], 2.5), (FAMILIES[3], 1.0)], ids=kind)
def test_the_default_prior_gives_the_linear_predictor_the_links_scale(family, spread, p):
    design = design_for(family, p=p, standardize=False)
    sigma = resolve(design, None, family)[0].sigma_w.sigma
    assert sigma**2 * design.X.var(axis=0, ddof=1).sum() == pytest.approx(spread**2)


@pytest.mark.parametrize(
    ("groups", "names", "members"),
    [
        (None, ("other", "site"), [0, 0, 1, 1]),
        ({"first": "a", "rest": ["b", "site"]}, ("first", "rest"), [0, 1, 1, 1]),
        ({"odd": [1, 3]}, ("other", "odd"), [0, 1, 0, 1]),
    ],
)
def test_groups_are_made_of_terms_names_or_positions(groups, names, members):
    model = describe_model(br.Design.from_formula("y ~ .", TABLE), priors.GroupedRidge(groups))
    assert model.hyperparameters[-1].labels == names
    assert model.mean.plain.groups.tolist() == members


@pytest.mark.parametrize(
    ("formula", "prior", "family", "message"),
    [
        ("y ~ a", None, families.Bernoulli(), "is 2 in row r.*0 and 1"),
        ("a ~ b", None, families.Poisson(), "is 0.1 in row p.*offset="),
        ("y ~ a", priors.Ridge(r2=priors.Beta(2, 2)), families.Poisson(), "needs a noise scale"),
        ("y ~ a", None, families.StudentT(nu=priors.HalfFlat()), "improper"),
        ("y ~ a + b", priors.Horseshoe(nonzero=2), None, "all 2 penalised"),
        ("y ~ .", priors.GroupedRidge({"g": "sit"}), None, "'sit'.*Did you mean 'site'"),
        ("y ~ .", priors.GroupedRidge({"g": "a", "h": "a"}), None, "groups 'g' and 'h'"),
        ("y ~ 0 + a", priors.Ridge(intercept=priors.Normal(0, 1)), None, "design has none"),
        ("y ~ a + I(2 * a)", priors.Flat(), families.Poisson(), "cannot tell"),
        ("y ~ a", "ridge", None, "not a prior"),
        ("y ~ a", None, families.Poisson, "not a family"),
    ],
)
def test_a_model_that_does_not_suit_the_data_is_refused(formula, prior, family, message):
    with pytest.raises(br.InputError, match=message):
        br.penalized_estimate(br.Design.from_formula(formula, TABLE), prior, family)


def test_counts_refuse_precision_weights_and_a_response_of_zeros():
    with pytest.raises(br.InputError, match="counts="):
        describe_model(
            br.Design.from_formula("y ~ a", TABLE, weights="b"), None, families.Poisson()
        )
    with pytest.raises(br.InputError, match="0 in every row"):
        describe_model(br.Design.from_arrays(TABLE[["a"]], np.zeros(6)), None, families.Poisson())
