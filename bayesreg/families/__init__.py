"""Likelihoods. Each field is a number, or a distribution from which it is learned."""

from bayesreg.families.base import Family as Family
from bayesreg.families.binomial import Bernoulli as Bernoulli
from bayesreg.families.binomial import Binomial as Binomial
from bayesreg.families.counts import NegativeBinomial as NegativeBinomial
from bayesreg.families.counts import Poisson as Poisson
from bayesreg.families.gamma import Gamma as Gamma
from bayesreg.families.gaussian import Gaussian as Gaussian
from bayesreg.families.gaussian import StudentT as StudentT
