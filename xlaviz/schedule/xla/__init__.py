"""XLA:GPU's emitters, one to a file."""
