"""One file for each algorithm: its networks and its loss. `settings` and `resources` import without Ray."""
