"""Programs that run in a sandbox. They are sent into any image, so they need only Python 3.8's standard library."""
