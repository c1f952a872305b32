"""From a schedule's body to machine code, by way of LLVM IR."""
