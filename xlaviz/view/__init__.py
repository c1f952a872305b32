"""Pictures of maps, kernels and programs: scenes as data, still pictures, and the Python half of the widgets."""
