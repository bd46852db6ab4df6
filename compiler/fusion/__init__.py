"""Fuse: groups a workload's ops into layers, each of which runs as one kernel."""
