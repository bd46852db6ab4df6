# The shape, number and dataflow of the arrays, with the memory left as it is.
array_rows: {low: 8, high: 256, factor: 2}
array_cols: {low: 8, high: 256, factor: 2}
arrays_per_core: [1, 2, 4]
dataflow: [ws, os, is]
