"""Durable jobs, and the paced writes to the forge that are made of them."""
