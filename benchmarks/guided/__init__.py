"""The default sampler on hard questions whose answers are known."""
