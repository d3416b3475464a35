"""Match the data's labels with the model's classes."""
