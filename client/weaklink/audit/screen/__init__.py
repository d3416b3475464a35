"""The screen: find a sweep's flips while running only the suppressions that could flip.

A *pair* is one image with one channel suppressed. Arrays of pairs are [images, channels], with the
channels of one layer after another's.

- `safety` says how safe each pair looks, from the service's estimates and each channel's past errors.
- `cut_off` learns how often pairs of each safety flip, and so which are worth their cost.
- `bound` draws a random sample of the others, and bounds the flips that are left.
- `rounds` does the work, in steps that can be saved.
"""
