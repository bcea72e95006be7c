"""A sandbox's first process. It runs commands, edits files and carries connections for one worker at a time."""

WORKSPACE = "/workspace"
MB = 1 << 20
