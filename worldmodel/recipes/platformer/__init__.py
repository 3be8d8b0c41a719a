"""A side-scroller of our own, with jumping, ladders, coins, slimes, three lives and a flag to reach."""
