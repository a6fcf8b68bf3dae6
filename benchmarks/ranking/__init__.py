"""Benchmarks that compare the default ranking options with those of the paper."""
