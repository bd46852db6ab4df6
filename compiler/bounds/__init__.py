"""True lower bounds on a workload's cycles and counts, on one design or on every design of a box at once.

They are some ten times dearer than the roofline, and much closer where SRAM is short.
"""
