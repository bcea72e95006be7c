"""How each language's projects are installed. worker/environment.py chooses among them."""
