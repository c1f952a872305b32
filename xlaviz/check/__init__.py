"""Costs and proofs, read from a schedule's maps."""
