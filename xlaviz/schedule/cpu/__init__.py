"""Schedules for the host's processor, one emitter to a file: a block has one thread, and a tile is one vector."""
