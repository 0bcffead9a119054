"""Faults that are not ours."""


class ProtocolError(Exception):
    """A peer sent something that is no message of this protocol."""


class BrokerError(Exception):
    """The broker cannot be started, reached or used. The message says how to mend that."""
