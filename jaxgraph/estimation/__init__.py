"""Monte Carlo means and standard errors over replicas, and tests of their reliability."""
