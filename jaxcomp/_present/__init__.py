"""Fits as sentences, tables, figures and pages."""
