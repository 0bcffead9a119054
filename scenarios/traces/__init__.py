"""Traces as people have them. Each reader adds to `Fixes`, and `joining` makes tracks of those."""
