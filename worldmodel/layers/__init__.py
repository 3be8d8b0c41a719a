"""The parts that codecs and models are built from."""
