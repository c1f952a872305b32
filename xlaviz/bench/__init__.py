"""`xlaviz bench`: check the kernels on a GPU, and time them beside a copy, the cost model and other libraries."""
