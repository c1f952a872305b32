"""Exact searches among the points of indexing maps. They know nothing of kernels."""
