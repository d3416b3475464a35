"""`weaklink compare`: whether a converted model is worse than its reference, why, and a mended file."""
