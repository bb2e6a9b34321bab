"""The types in which experience moves from the envs to the Learner. Needs no Ray."""
