"""Looks after an output as a whole: `status` and `clean`."""
