"""See, change, prove and run the indexing maps behind XLA's GPU kernels."""
