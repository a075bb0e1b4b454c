"""People's priors over functions, fitted to what they draw."""
