"""From an image's file to the values that a model takes."""
