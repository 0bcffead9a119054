"""Faults in virtual time, and the invariants that must hold through them."""
