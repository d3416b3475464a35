"""Judge whether a program that feeds and reads the baseline's model could use the new one.

Each audit finds how its own model wants to be read, so a model that now needs BGR scores as well as
ever. The user's program does not adapt. All that it relies on is called the model's *contract*.
"""
