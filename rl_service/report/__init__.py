"""Statistics, claims and figures from trials' folders. It knows no method by name."""
