"""Other projects' weights, as our networks."""
