"""Goals that a model has shown to be within reach, chosen to suit the player."""
