"""The driver: it starts Ray, and runs trials on Tune."""
