"""From LLVM IR to each target's code: PTX, AMD assembly, and functions that the host can call."""
