"""Index arithmetic: expressions, indexing maps and their simplification."""
