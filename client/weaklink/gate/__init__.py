"""Pass or fail a saved audit. It reads the record and nothing else."""
