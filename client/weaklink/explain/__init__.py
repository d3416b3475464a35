"""Explain single decisions: their rivals, where their evidence lies, and the channels that make them."""
