"""The kernel IR. `body` is its grammar, `graph` and `scoping` build it, and `accesses` lists what it does."""
