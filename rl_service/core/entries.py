"""What an observation may hold beside the env's parts and what rewards add. No env's part starts with a slash."""

MASK = "/action_mask"
"""Which choices the env allows."""
RECURRENT_STATE = "/recurrent_state"
"""What a recurrent policy remembers from the earlier observations of the episode."""
PREVIOUS_ACTION = "/previous_action"
"""Shown to a recurrent policy."""
