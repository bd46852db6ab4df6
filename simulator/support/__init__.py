"""Helpers that know nothing of NPUs: caches, Numba's decorators and the reading of what users type."""
