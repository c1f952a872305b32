"""Emitters for the host's processor. A block has one thread, and computes one tile at a time as a single vector."""
