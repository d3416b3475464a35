"""Label masks: find them, decode them, and settle what their values mean."""
