"""Inference with the embedded models. Weights load on first use, once per process."""
