"""The first room of Montezuma's Revenge: the real game, a bot for it, its rules and its codec."""
