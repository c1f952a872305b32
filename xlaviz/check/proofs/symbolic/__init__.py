"""Equality of a hand-written kernel and an HLO computation, by running both on symbols at the launch's real size."""
