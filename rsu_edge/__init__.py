"""The roadside unit: admission of vehicles, and aggregation at the edge."""
