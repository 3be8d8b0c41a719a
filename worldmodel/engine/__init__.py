"""The jitted step, and the weights that it runs."""
