"""Measured throughput as people have it. Each reader gives `Rates`, and `scenarios.throughput` pairs them."""
