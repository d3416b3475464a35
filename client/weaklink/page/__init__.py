"""All pages share this frame, and these charts, galleries and pictures."""
