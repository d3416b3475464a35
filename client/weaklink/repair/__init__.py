"""Turn down the fewest channels that mend a kind of failure, prove it, and export the model."""
