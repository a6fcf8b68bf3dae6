"""Judges, which give statements their verdicts. `base.py` has the interface."""
