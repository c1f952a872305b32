"""What each cell of shared, local and scratch memory holds when it is read. `analysis` is the way in."""
