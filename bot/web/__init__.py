"""What browsers and API clients talk to."""
