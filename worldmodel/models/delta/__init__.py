"""The family for pixel art, which redraws only the cells that change."""
