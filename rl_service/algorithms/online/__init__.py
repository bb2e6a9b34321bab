"""Tabular and linear methods that learn from each step as it comes, in many independent runs at once."""
