"""Bounds on what is read, set well above real use. docs/files.md states them."""

MAX_YAML_BYTES = 1 << 20  # Also for .cfg files.
MAX_TOPOLOGY_BYTES = 16 << 20
MAX_TABLE_BYTES = 64 << 20  # Any other table, such as an arrival trace.
MAX_ROW_CHARACTERS = 100_000
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 100_000  # With every alias expanded.
MAX_BASE_CHAIN = 32
MAX_NUMBER_CHARACTERS = 64

MAX_INPUTS = 64
MAX_TENSOR_AXES = 16
MAX_TENSOR_ELEMENTS = 1 << 40
MAX_TOPOLOGY_ROWS = 100_000
MAX_MACS = 1 << 56  # Counters have 63 bits, and a layer on a tiny SRAM can move several bytes for each.
MAX_ACTIVATION_ELEMENTS = 1 << 44

MAX_MODELS = 1000
MAX_AXIS_VALUES = 100_000
MAX_FACTOR_VALUES = 1000  # Of a range with a factor.
MAX_GRID_POINTS = 10_000_000
MAX_TRIALS = 10_000_000
