"""Change a classifier by turning channels down, prove the change, and export the model.

`repair` mends a kind of failure. `steer`, in `steering`, moves predictions between two classes.
"""
