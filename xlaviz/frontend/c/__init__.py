"""The front end for CUDA C. libclang parses it in a process of its own, and its tree drives the builder."""
