"""Find where in an image the evidence for a decision lies, and change that part of it."""
