"""Topic models from sharded corpora by the method of moments, on Dask."""
