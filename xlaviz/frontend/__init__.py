"""Hand-written kernels: each language has a front end, and all of them drive `builder`, which writes the kernel IR."""
