"""Meshes, and every collective that crosses them. It knows nothing of games or models."""
