"""Deterministic preparation of a case for the embedded judges."""
