"""Arrays in, dataclasses out."""
