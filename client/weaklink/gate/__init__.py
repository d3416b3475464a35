"""Pass or fail a saved run. It reads the record and nothing else."""
