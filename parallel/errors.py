"""The one mistake that this package reports."""


class LayoutError(ValueError):
    """A layout or a slice that can't be read or can't be placed. The message says what would work."""
