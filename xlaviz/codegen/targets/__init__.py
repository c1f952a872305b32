"""What differs between the machines that a kernel is lowered for."""
