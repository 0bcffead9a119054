"""A grid of runs, on local processes or on a Dask cluster."""
