"""The rewrites that turn any module into fusions and library calls. `analysis/pipeline.py` puts them in order."""
