"""Parsing of model replies: `scanner` tokenizes, `candidates` finds rankings, and `parser` selects one."""
