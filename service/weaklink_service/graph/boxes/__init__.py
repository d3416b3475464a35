"""Find a detector's boxes and scores, by trying the end of its graph on made-up values."""
