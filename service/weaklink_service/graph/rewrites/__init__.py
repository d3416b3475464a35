"""Faster graphs with the same result. Each returns None where it does not apply."""
