from weaklink.tasks.classify.grader import class_harms

__all__ = ["class_harms"]
