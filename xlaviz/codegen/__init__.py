"""The one lowering from steps to LLVM IR, and its targets."""
