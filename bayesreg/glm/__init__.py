"""Every family and prior in NumPy: likelihoods, penalised estimates and Laplace approximations."""
