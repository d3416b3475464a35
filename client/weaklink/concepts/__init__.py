"""The concepts that a network learned, and their trails. docs/concepts.md gives the reasons."""
