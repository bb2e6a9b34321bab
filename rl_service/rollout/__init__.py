"""Plays episodes: envs, then the connectors that run rewards, then fragments of arrays."""
