"""The model families. Each is a network, a loss and a sampler behind the protocol in `family.py`."""
