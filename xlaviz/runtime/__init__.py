"""Buffers and launches."""
