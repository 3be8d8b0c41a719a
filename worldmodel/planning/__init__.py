"""`worldmodel plan`: how fast each layout would be on a TPU slice, worked out with no TPU."""
