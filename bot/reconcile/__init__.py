"""Keeps a pull request moving, and its threads true: observe, decide, act."""
