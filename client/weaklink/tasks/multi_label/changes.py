"""How the gate compares two multi-label models."""

from weaklink.tasks.changes import Changes


class LabelChanges(Changes):
    least_rule = "min_mean_f1"
    test_count = 9
    # The task's accuracy also counts the labels that come on wrongly.
    found_share_name = "recall"
