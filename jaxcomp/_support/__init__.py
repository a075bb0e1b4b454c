"""Helpers that know nothing of Gaussian processes."""
