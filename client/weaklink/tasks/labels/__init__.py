"""The labels of each task, put in terms of the model's own classes."""
