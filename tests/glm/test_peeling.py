import numpy as np
import pytest

import bayesreg as br
from bayesreg.glm.conditional import left_out_log_density
from bayesreg.glm.peeling import peel
from bayesreg.glm.problem import pose


def grouped(rows, sizes):
    """A problem whose columns form groups of these sizes, and a root with `rows` rows."""
    rng, edges = np.random.default_rng(rows), np.cumsum([0, *sizes])
    groups = {str(j): range(edges[j], edges[j + 1]) for j in range(len(sizes))}
    design = br.Design.from_arrays(rng.normal(size=(30, edges[-1])), rng.normal(size=30))
    return pose(design, br.priors.GroupedRidge(groups)), rng.normal(size=(rows, edges[-1]))


@pytest.mark.parametrize(
    ("rows", "sizes"), [(9, [2, 4, 3]), (6, [2, 9, 1]), (5, [5]), (7, [3, 4, 3])], ids=str
)
def test_peeling_gives_what_the_dense_inverse_gives(rows, sizes):
    (problem, root), rng = grouped(rows, sizes), np.random.default_rng(0)
    ratio = np.exp(2 * rng.normal(size=(6, len(sizes))))[:, problem.groups]
    G = root * ratio[:, None]
    inverse = np.linalg.inv(np.eye(rows) + G @ G.transpose(0, 2, 1))
    responses, left = rng.normal(size=(6, rows)), rng.normal(size=(11, rows))
    peeled = peel(problem, root)
    expected = ratio**2 * (np.einsum("dij,dj->di", inverse, responses) @ root)
    np.testing.assert_allclose(peeled.shrunk(responses, ratio), expected, atol=1e-9)
    e, d = peeled.lost_to_prior(left, responses[0], ratio)
    np.testing.assert_allclose(e, inverse @ responses[0] @ left.T, atol=1e-9)
    np.testing.assert_allclose(d, np.einsum("ni,dij,nj->dn", left, inverse, left), atol=1e-9)


def test_nothing_is_peeled_if_the_other_columns_outnumber_the_rows():
    assert peel(*grouped(5, [3, 4, 3])) is None


def test_a_grouped_prior_with_nothing_to_shrink_gives_the_flat_loo(capfd):
    rng = np.random.default_rng(0)
    design = br.Design.from_arrays(
        rng.normal(size=(20, 2)), rng.normal(size=20), unpenalized=[0, 1]
    )
    scales = {"sigma_eps": np.array([0.8])}
    (terms,) = left_out_log_density(pose(design, br.priors.GroupedRidge()), scales, np.arange(20))
    flat = br.fit(design, prior=br.priors.Flat(), family=br.families.Gaussian(0.8))
    np.testing.assert_allclose(terms[:, 0], flat.pointwise())
    assert capfd.readouterr() == ("", "")
