"""Reductions, with whatever comes before and after them: sums, moments, argmax, softmax and normalisation."""
