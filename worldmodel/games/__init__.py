"""The real games, and the bots that play them into episode stores."""
