"""Find the slices of the data on which the model is clearly worse."""
