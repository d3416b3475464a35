"""Grade two runs on the same images, and say how they differ. Comparisons and stress tests share this."""
