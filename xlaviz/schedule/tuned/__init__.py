"""The fastest schedules that we know, one emitter to a file."""
