"""`train auto`, which chooses a recipe from the recordings, the devices and the time."""
