"""Chain-of-Verification: draft, plan questions, answer them apart from the draft, revise. Start at `chain.py`."""
