"""Fitting: coordinates, starts, the optimiser, and lanes batched over devices."""
