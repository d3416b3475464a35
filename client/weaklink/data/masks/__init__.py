"""Find label masks, decode them, and settle what their values mean."""
