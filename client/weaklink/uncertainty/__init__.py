"""How unsure a model is of each image, by dropping channels at test time."""
