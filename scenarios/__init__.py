"""Scenarios, the world that they describe, and the two runners: virtual time and live MQTT."""
