from weaklink.tasks.cases import OUTCOME
from weaklink.tasks.classify.grader import class_outcomes as of_predictions

__all__ = ["OUTCOME", "of_predictions"]
