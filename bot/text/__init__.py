"""Pure functions on the text that comes from GitHub and goes to it."""
