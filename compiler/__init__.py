"""The way onto the machine: a workload is fused, placed, mapped and lowered to tile commands."""
