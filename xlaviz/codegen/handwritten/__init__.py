"""Code for hand-written kernels, whose threads may branch apart around barriers and warp instructions.

`lowering` writes one thread's program. On a GPU, `gpus` runs it as it is. On the host, `interleaved` makes it a
coroutine, `scheduler` takes a block's threads in turn, and `races` checks their accesses.
"""
