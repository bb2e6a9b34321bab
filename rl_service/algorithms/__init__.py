"""RLlib algorithms on the array path. `settings` and `resources` can be imported without Ray."""
