"""Local differential privacy: whatever protects data runs on the node that holds it."""
