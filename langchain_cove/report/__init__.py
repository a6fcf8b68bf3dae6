"""A self-contained HTML report on one output file of `cove batch`, or on the change between two."""
