"""Reductions, sorting, losses, distances, Fourier transforms and fused optimizers."""

import math

from compiler.frontends.pytorch.call import Call, Step
from compiler.frontends.pytorch.rules.table import by_name, rule
from compiler.workload import Kind, Work
from compiler.workload.op_costs import PER_ELEMENT, SIMPLE, fourier_work, halvings, sorting_work

# For each element of the largest input.
_COSTS: dict[str, Work] = by_name(
    {
        "trace is_all_true is_any_true segment_reduce cummax cummin cummax_helper cummin_helper": SIMPLE,
        "argmax argmin aminmax linalg_vector_norm norm count_nonzero nonzero nonzero_static masked_select": Work(2),
        "bincount unique_consecutive unique_dim_consecutive linalg_cross masked_scatter": Work(2),
        "var var_mean std std_mean mse_loss mse_loss_backward histc": Work(3),
        "logsumexp": Work(3, 1),
        "smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward": Work(5),
        "multi_margin_loss multi_margin_loss_backward amp_foreach_non_finite_check_and_unscale": Work(3),
        "amp_update_scale": Work(4),
        "binary_cross_entropy binary_cross_entropy_backward glu_backward": Work(4, 2),
        "multinomial": PER_ELEMENT["shaped_draw"],
    }
)
_OPTIMIZERS = {"fused_sgd": Work(3), "fused_adagrad": Work(4, 2), "fused_adam": Work(8, 2), "fused_adamw": Work(8, 2)}


@rule(" ".join(_COSTS))
def reduction(call: Call) -> Step:
    largest = max(operand.elements for operand in call.inputs)
    return call.step(Kind.VECTOR, each=_COSTS.get(call.name, SIMPLE), times=largest)


@rule("max min")
def extreme(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=Work(len(call.outputs)), times=call["self"].elements)


@rule("sort topk kthvalue median nanmedian mode unique unique2 unique_dim randperm")
def sorting(call: Call) -> Step:
    data = call.get("self", call.output)
    length = data.shape[call["dim"]] if data.rank and call.get("dim") is not None else data.elements
    is_top_k = call.name == "topk"
    work = sorting_work(data.elements, min(length, call["k"]) if is_top_k else length, merges=is_top_k)
    return call.step(Kind.VECTOR, each=work, times=1)


@rule("searchsorted bucketize")
def binary_search(call: Call) -> Step:
    table = call.get("sorted_sequence") or call["boundaries"]
    return call.step(Kind.VECTOR, each=Work(2 * halvings(table.shape[-1] + 1)))


@rule("isin")
def membership(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=SIMPLE, times=math.prod(operand.elements for operand in call.inputs))


@rule("cdist_forward pdist_forward cdist_backward pdist_backward")
def distances(call: Call) -> Step:
    points = call.get("x1") or call["self"]
    pairs = call.get("grad", call.output).elements
    return call.step(Kind.VECTOR, each=Work(2) if call["p"] in (1, 2) else Work(2, 2), times=pairs * points.shape[-1])


@rule("fft_r2c fft_c2r fft_c2c")
def fourier_transform(call: Call) -> Step:
    signal = call.output if call.name == "fft_c2r" else call["self"]
    length = math.prod(signal.shape[axis] for axis in call["dim"])
    return call.step(Kind.VECTOR, each=fourier_work(signal.elements, length, call.name == "fft_c2c"), times=1)


@rule("nll_loss_forward nll_loss2d_forward")
def negative_log_likelihood(call: Call) -> Step:
    picked = call["target"].elements
    step = call.step(Kind.VECTOR, each=Work(2), times=picked, name="nll_loss")
    step.attrs["touched"] = [[picked, 1]] + [None] * (len(step.inputs) + len(step.outputs) - 1)
    return step


@rule("nll_loss_backward nll_loss2d_backward")
def negative_log_likelihood_backward(call: Call) -> Step:
    return call.step(Kind.VECTOR, [operand for operand in call.inputs if operand is not call["self"]], each=SIMPLE)


@rule("ctc_loss ctc_loss_backward")
def connectionist_loss(call: Call) -> Step:
    """A log-sum-exp of three terms in each cell of the alignment table."""
    table = call.get("log_alpha") or call.outputs[1]
    return call.step(Kind.VECTOR, each=Work(7, 4), times=table.elements)


@rule(" ".join(_OPTIMIZERS))
def fused_optimizer(call: Call) -> Step:
    step = call.step(Kind.VECTOR, each=_OPTIMIZERS[call.name], times=sum(weight.elements for weight in call["self"]))
    step.needed_outputs = len(step.outputs)
    return step
