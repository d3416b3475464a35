"""Moved to weaklink.repair.steering."""
