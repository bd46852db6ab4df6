"""Numbers with the unit that suits their size."""

import math

_UNITS = {"_s": "s", "_j": "J", "_w": "W"}
_PREFIXES = ("", "m", "µ", "n")


def quantity(metric: str, value: float) -> str:
    """A time, energy, power or area, by the ending of its name."""
    if math.isinf(value):
        return "-"
    if (unit := _UNITS.get(metric[-2:])) is None:
        return f"{value:,.2f} mm²"
    thousandths = min(max(math.ceil(-math.log10(value) / 3), 0), 3) if value > 0 else 0
    return f"{value * 1000**thousandths:#,.4g}".rstrip(".") + f" {_PREFIXES[thousandths]}{unit}"


def count(value: float, unit: str = "") -> str:
    """With a decimal prefix: `1.81 G`, or `19.3 MB` for the unit `B`."""
    thousands = min(int(math.log10(value * 1.0005) // 3), 5) if value >= 1 else 0
    digits = f"{value / 1000**thousands:#.3g}".rstrip(".") if thousands else f"{value:.0f}"
    return f"{digits} {' kMGTP'[thousands].strip()}{unit}".rstrip()
