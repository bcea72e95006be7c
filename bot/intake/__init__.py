"""The doors. Each turns what it heard into an intent, fetches the facts for it, and submits it."""
