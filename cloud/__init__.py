"""The cloud: rounds, and global aggregation."""
