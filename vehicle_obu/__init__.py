"""The vehicle: attachment and handover, and local training."""
