"""Analyses of a module that do not depend on a schedule, and the passes that prepare it for the emitters."""
