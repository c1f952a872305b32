"""The problems that the six assignments set, and their checks. The solutions are in the source notebooks alone."""
