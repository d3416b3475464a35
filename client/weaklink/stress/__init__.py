"""Run a model under the conditions that deployment brings, and say which of them do harm."""
