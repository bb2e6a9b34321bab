"""The output folder, which is the truth about every trial. It may be a disk or a bucket."""
