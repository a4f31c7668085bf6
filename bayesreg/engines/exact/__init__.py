"""The exact posterior of the Gaussian model, by quadrature over its scales."""
