"""Agent integrations: a verifying chat model, verification middleware, and a tool for each chain."""
