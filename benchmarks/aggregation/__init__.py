"""Compares `langchain_cove.aggregation` with igraph, permsc and corankco. See docs/benchmarks/aggregation.md."""
