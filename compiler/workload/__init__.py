"""The compiler's input: the ops that a model ran, with no data, no hardware and no torch."""

from compiler.workload.ops import Buffer, Kind, Op, Role, View, Work, dense_view
from compiler.workload.workload import Workload

__all__ = ["Buffer", "Kind", "Op", "Role", "View", "Work", "Workload", "dense_view"]
