"""Declare a command's options once, for Python and for the command line."""
