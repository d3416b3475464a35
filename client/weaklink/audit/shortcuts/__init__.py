"""Look for a patch by which a classifier knows a class, and prove it by pasting it."""
