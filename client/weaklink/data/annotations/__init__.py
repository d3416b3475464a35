"""Labels that are more than one class for each image: tags, boxes and masks."""
