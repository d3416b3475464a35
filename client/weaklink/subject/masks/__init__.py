"""Settle what the values of a segmenter's masks mean, with the help of the model."""
