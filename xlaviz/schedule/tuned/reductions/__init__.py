"""Tuned emitters for reductions and the ops around them: sums, moments, argmax, softmax and normalisation."""
