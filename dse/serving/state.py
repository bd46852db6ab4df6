"""The records that the serving engine works on. Times are in cycles, and links are indices, with NONE for no one."""

from simulator.support.records import record_type

NONE = -1

# What `engine.advance` stopped for. Its steps give KEEP_GOING when there is no reason to stop.
DRAINED, FINISHED, NEEDS_KERNELS, KEEP_GOING = range(4)

# One row for each kernel. The kernels of a compiled model are consecutive rows.
KERNEL_TIME = record_type(
    [
        ("end", "f8"),  # From the start of its model, run alone.
        ("dram_share", "f8"),  # Of the chip's bandwidth, run alone.
        ("switch_cycles", "f8"),  # To write out, or to read back, what is in SRAM when it ends.
        ("last", "i8"),  # The last kernel of its model.
    ]
)

REQUEST = record_type(
    [
        ("arrival", "f8"),
        ("batch_queue", "i8"),
        ("batch", "i8"),
        ("next_in_queue", "i8"),
        ("next_waiting", "i8"),  # In its partition, whatever the batch queue.
    ]
)

# The waiting requests that may share a batch, oldest first: those for one model from one of the user's queues.
BATCH_QUEUE = record_type([("partition", "i8"), ("head", "i8"), ("tail", "i8"), ("length", "i8")])

BATCH = record_type(
    [
        ("size", "i8"),
        ("first_request", "i8"),  # The others follow by `next_in_queue`.
        ("start", "f8"),
        ("finish", "f8"),
        ("busy_cycles", "f8"),  # For how long it held its cores; set when it finishes.
    ]
)

# How far a batch in flight has come. The running one's is in its partition.
_PROGRESS = [
    ("kernel", "i8"),
    ("progress", "f8"),  # On the scale of KERNEL_TIME's `end`.
    ("busy_cycles", "f8"),
]

# A batch that waits for another turn. Each partition has a ring buffer of these, which it reads and writes in order:
# with links between batches, every turn of a long backlog would miss the host's cache.
PAUSED = record_type([("batch", "i8"), ("since", "f8"), *_PROGRESS])

# Cores that work on one batch at a time.
PARTITION = record_type(
    [
        ("running", "i8"),
        *_PROGRESS,
        ("between_kernels", "?"),
        ("switch_cycles", "f8"),  # Still to go before the running batch computes.
        ("waiting", "i8"),  # Requests in no batch yet.
        ("oldest", "i8"),  # The ends of the list of waiting requests.
        ("newest", "i8"),
        ("ring_start", "i8"),  # Its part of the PAUSED records.
        ("ring_end", "i8"),
        ("first_paused", "i8"),
        ("paused", "i8"),  # How many.
        ("step_kernel", "i8"),  # The kernel with which the current step ends, or NONE if it is only a switch.
        ("step_cycles", "f8"),  # What is left of that step, run alone.
        ("dram_share", "f8"),
        ("speed", "f8"),  # 1 when alone.
    ],
    align=True,
)

CONTROL = record_type(
    [
        ("now", "f8"),
        ("arrived", "i8"),  # How much of the order of arrivals has been taken in.
        ("batches", "i8"),
        ("max_batch", "i8"),
        ("max_wait", "f8"),
        ("round_robin", "?"),
        ("stop_at_finish", "?"),
        ("finished_batch", "i8"),
        # With NEEDS_KERNELS the engine asks about a batch. The caller answers in the table of first kernels, or
        # here for this batch alone: with a size, which may be smaller, and a kernel, or NONE if the batch fails.
        ("asked_queue", "i8"),
        ("asked_size", "i8"),
        ("answer_size", "i8"),
        ("answer_kernel", "i8"),
    ],
    align=True,
)
