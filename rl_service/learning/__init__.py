"""What the Learners share and that knows no algorithm: replay, sequences and the optimiser."""
