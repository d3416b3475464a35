"""The search over sets of things that act together, such as channels that are turned off.

It knows no model, task or command. A caller gives its candidates, its objective, and when to stop.
"""
