"""One adapter for each model provider."""
