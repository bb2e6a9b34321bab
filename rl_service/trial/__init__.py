"""What runs inside a trial's own process. The driver's side is in `launch`."""
