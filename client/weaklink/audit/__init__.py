"""An audit: sweep a model, find the channels that its decisions hang on, and report them."""
