"""The processes that hold models, and the store that they read them from."""
