"""Call execution that both chains share: concurrency, retries, budgets, usage and errors."""
