"""One adapter for each kind of container. Nothing outside asks what an input is."""
