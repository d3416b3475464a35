"""Turn an image's file into the values that a model takes."""
