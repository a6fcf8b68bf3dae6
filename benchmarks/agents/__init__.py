"""Benchmarks of `VerificationMiddleware`."""
