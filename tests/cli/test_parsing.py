import pytest

import bayesreg as br
from bayesreg.cli.parsing import parse_family, parse_prior


@pytest.mark.parametrize(
    "described",
    [
        br.priors.Flat(intercept=br.priors.Normal(-3, 10)),
        br.priors.Ridge(r2=br.priors.Beta(2, 0.5)),
        br.priors.Lasso(penalty=1e-3),
        br.priors.Horseshoe(nonzero=3, slab_df=7),
        br.priors.GroupedRidge({"a b": ["s1", "s2"]}, sigma_w=br.priors.HalfStudentT(3, 2)),
        br.families.StudentT(nu=br.priors.LogNormal(2, 1), sigma_eps=br.priors.HalfFlat()),
        br.families.NegativeBinomial(phi=3),
        br.families.Poisson(),
    ],
    ids=repr,
)
def test_a_description_is_read_back_from_its_repr(described):
    parse = parse_prior if isinstance(described, br.priors.Prior) else parse_family
    assert parse(repr(described)) == described


def test_a_bare_name_is_enough():
    assert parse_family("logistic") == br.families.Bernoulli()
    assert parse_family("student-t") == br.families.StudentT()
    assert parse_prior("horseshoe") == br.priors.Horseshoe()
