"""The pure functions of a Gaussian process: likelihood, posterior and draws."""
