"""Radios: how far an RSU is heard, and how fast."""
