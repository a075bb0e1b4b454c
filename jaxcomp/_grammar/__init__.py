"""Kernel trees: built, printed, parsed, edited and enumerated. No arrays live here."""
