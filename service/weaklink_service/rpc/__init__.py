"""The gRPC front. It never parses or runs a model."""
