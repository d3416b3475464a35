"""Views of a saved record. They read it and nothing else."""
