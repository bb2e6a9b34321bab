"""From YAML to a typed, closed model, and from that to trials. Starts no Ray."""
