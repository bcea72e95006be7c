"""All that a worker may ask for, each request under its session's grant."""
