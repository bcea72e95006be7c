"""The agent's tools that need the forge or the network. Each write is keyed by its call, so it is made once."""
