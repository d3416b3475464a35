"""Change a classifier by scaling its channels, prove the change, and export the model.

`repair` mends a kind of failure. `steer`, in `steering`, moves predictions between two classes.
"""
