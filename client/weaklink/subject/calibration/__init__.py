"""Find the preprocessing that a model wants, from its file and from its predictions."""
