"""When to trust a model: how unsure it is of each image, and which images to pass on to a person."""
