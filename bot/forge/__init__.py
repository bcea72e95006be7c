"""Where repositories live. Nothing outside this package knows a forge's API."""
