"""Model in, model out. Nothing here runs a model."""
