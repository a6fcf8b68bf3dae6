"""Permutation self-consistency: rank a list in several orderings, and aggregate the replies."""
