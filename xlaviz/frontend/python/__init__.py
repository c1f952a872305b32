"""The front end for numba's CUDA dialect of Python. `source.PythonSource` is its entry."""
