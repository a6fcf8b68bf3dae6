"""Resumable verification of the rows of a file."""
