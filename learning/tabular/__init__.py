"""Data sets from tables: time series, and plain rows of features."""
