"""Sessions, device memory and batching."""
