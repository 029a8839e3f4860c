"""Suites for `tkgc benchmark`, by name."""
