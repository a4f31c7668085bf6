"""Every family, prior and term in NumPy: modes, and the posterior by Laplace's approximation."""
