"""Decides what the inputs of a run are, and folds away the work that does not depend on them."""

from compiler.frontends.pytorch.call import Step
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
            examples |= {buffer for buffer in outputs - from_data if blocks[buffer].is_argument}
            from_data |= examples
    kept = [step for step in steps if not any(operand.view.buffer in examples for operand in step.outputs)]
    # What only served to make them goes too.
    served = {operand.view.buffer for step in steps for operand in step.inputs}
    while True:
        unused = served - from_data - {operand.view.buffer for step in kept for operand in step.inputs}
        fewer = [step for step in kept if not all(operand.view.buffer in unused for operand in step.outputs)]
        if len(fewer) == len(kept):
            return kept, examples
        kept = fewer


def _depending_on(steps: list[Step], sources: set[int]) -> list[Step]:
    varying = set(sources)
    last_write = {operand.view.buffer: position for position, step in enumerate(steps) for operand in step.outputs}
    while True:
        known, live = len(varying), []
        for position, step in enumerate(steps):
            if step.must_run or any(operand.view.buffer in varying for operand in (*step.inputs, *step.outputs)):
                live.append(step)
                varying.update(operand.view.buffer for operand in step.outputs)
                # A constant that changes after it was read has no one value to fold to.
                varying.update(o.view.buffer for o in step.inputs if last_write.get(o.view.buffer, -1) > position)
        if len(varying) == known:
            return live
