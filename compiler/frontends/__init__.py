"""The ways in: each front end turns a model into a `Workload`."""
