"""Fits as data, in memory and on disk."""
