"""Find the images and their labels, wherever they are kept."""
