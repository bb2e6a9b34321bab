"""Network pieces shared by policies and reward models. Needs no Ray."""
