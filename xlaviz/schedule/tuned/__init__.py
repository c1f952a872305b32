"""The GPU emitters of the "tuned" policy, for fusions on which XLA's emitters waste memory traffic."""
