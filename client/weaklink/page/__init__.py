"""What all pages share: the frame, charts, galleries and pictures."""
