"""Decides what the inputs of a run are, and folds away the work that does not depend on them."""

from collections import Counter, defaultdict

from compiler.frontends.pytorch.call import Step, writers_by_buffer
from compiler.frontends.pytorch.memory import Block, Origin


def fold(steps: list[Step], blocks: list[Block]) -> tuple[list[Step], set[int]]:
    """The steps that have to run, and the buffers that are inputs."""
    read = {operand.view.buffer for step in steps for operand in step.inputs}
    written = {operand.view.buffer for step in steps for operand in step.outputs}
    # Uninitialized memory is how people write an example input.
    inputs = {buffer for buffer in read - written if blocks[buffer].origin is Origin.MADE}
    given = {buffer for buffer, block in enumerate(blocks) if block.origin is Origin.GIVEN}
    inputs |= given
    # A batch that a step function holds on to is still data.
    inputs |= {buffer for buffer, block in enumerate(blocks) if block.origin is Origin.FOUND and block.is_argument}
    if not any(blocks[buffer].is_declared for buffer in given & (read | written)):
        # The run found its data lying around: all that is no model's state is input, as is what a model was given.
        inputs |= {buffer for buffer, block in enumerate(blocks) if block.origin is Origin.FOUND}
        steps, examples = _without_example_inputs(steps, blocks)
        inputs |= examples
    state = {buffer for buffer in written if blocks[buffer].origin is not Origin.MADE}
    return _depending_on(steps, inputs | state) or steps, inputs


def _without_example_inputs(steps: list[Step], blocks: list[Block]) -> tuple[list[Step], set[int]]:
    """A model's argument that was made from nothing, as by `torch.ones` or `torch.randn`, is an input."""
    from_data = {buffer for buffer, block in enumerate(blocks) if block.origin is not Origin.MADE}
    examples: set[int] = set()
    for step in steps:
        outputs = {operand.view.buffer for operand in step.outputs}
        if any(operand.view.buffer in from_data for operand in step.inputs):
            from_data |= outputs
            examples -= outputs
        else:
            found = {buffer for buffer in outputs - from_data if blocks[buffer].is_argument}
            examples |= found
            from_data |= found
    kept = [step for step in steps if not any(operand.view.buffer in examples for operand in step.outputs)]
    # What only served to make them goes too.
    served = {operand.view.buffer for step in steps for operand in step.inputs}
    return _without_unread(kept, served - from_data), examples


def _without_unread(steps: list[Step], optional: set[int]) -> list[Step]:
    """Drops each step that writes only optional buffers which no remaining step reads."""
    reads = Counter(operand.view.buffer for step in steps for operand in step.inputs)
    writers, dropped, waiting = writers_by_buffer(steps), set(), list(steps)
    while waiting:
        step = waiting.pop()
        if id(step) not in dropped and all(
            o.view.buffer in optional and not reads[o.view.buffer] for o in step.outputs
        ):
            dropped.add(id(step))
            for buffer in (operand.view.buffer for operand in step.inputs):
                reads[buffer] -= 1
                if not reads[buffer]:
                    waiting += writers.get(buffer, ())
    return [step for step in steps if id(step) not in dropped]


def _depending_on(steps: list[Step], sources: set[int]) -> list[Step]:
    users, last_write = defaultdict(list), {}
    for position, step in enumerate(steps):
        for operand in step.inputs:
            users[operand.view.buffer].append(position)
        for operand in step.outputs:
            users[operand.view.buffer].append(position)
            last_write[operand.view.buffer] = position
    waiting = [position for position, step in enumerate(steps) if step.must_run]
    waiting += [position for buffer in sources for position in users.pop(buffer, ())]
    live = set()
    while waiting:
        if (position := waiting.pop()) not in live:
            live.add(position)
            for operand in steps[position].outputs:
                waiting += users.pop(operand.view.buffer, ())
            for operand in steps[position].inputs:
                # A constant that changes after it was read has no one value to fold to.
                if last_write.get(operand.view.buffer, -1) > position:
                    waiting += users.pop(operand.view.buffer, ())
    return [steps[position] for position in sorted(live)]
