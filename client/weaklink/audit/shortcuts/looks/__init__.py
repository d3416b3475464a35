"""Find a look that a class's images share, and prove that the classifier knows the class by it."""
