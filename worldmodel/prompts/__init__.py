"""From a player's words to the changes that a model can make."""
