"""What the later stages share: a kernel as a nest of loops, a mapping of it, and the cost of a step."""
