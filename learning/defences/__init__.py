"""Defences against poisoning. None is told who attacks, or how."""
