"""The simulator's error against measured chips."""

# The mean absolute error of latency over all shipped measurements. A test holds it to what `dse validate` finds.
_KNOWN_ERROR = 0.11


def known_error() -> float:
    return _KNOWN_ERROR
