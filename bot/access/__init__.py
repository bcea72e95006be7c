"""Who may instruct a session, and what a session may read."""
