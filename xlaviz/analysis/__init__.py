"""What is known of a module before any thread is laid out, and the passes that prepare it."""
