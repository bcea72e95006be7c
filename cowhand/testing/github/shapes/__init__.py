"""The JSON that GitHub sends for each thing, in replies and webhooks alike."""
