"""Changes to images that deployment brings. Stress tests, whole-image cues and repairs all use these."""
