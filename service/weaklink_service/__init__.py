"""Runs models. It knows nothing of labels, image files or reports."""
