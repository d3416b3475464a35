"""A task is the rule that turns a model's outputs into decisions, and says when one has flipped."""
