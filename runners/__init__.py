"""Benchmarks of the library itself, and the scripts that keep the manual's figures."""
