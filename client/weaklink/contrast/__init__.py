"""The concepts that tell two classes apart (ACE: Ghorbani, Wexler, Zou and Kim, 2019)."""
