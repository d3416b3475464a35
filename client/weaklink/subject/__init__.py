"""What a model is and how it is read, settled once for every command."""
