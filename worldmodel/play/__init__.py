"""The game server and its web page."""
