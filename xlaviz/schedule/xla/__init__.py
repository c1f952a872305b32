"""XLA:GPU's emitters. Each has its own file."""
