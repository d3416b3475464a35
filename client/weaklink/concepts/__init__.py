"""The concept methods, as pure functions over summaries. docs/concepts.md gives the reasons."""
