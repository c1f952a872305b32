"""What a kernel costs, counted from its accesses."""
