import copy

import pytest
import torch

from dse.scheduler import Request, Scheduler, SchedulerDNNModel
from dse.zoo import build_model

SSD = "ssdlite320_mobilenet_v3_large"


def run_script(detector, images, config, max_batch=1):
    """PyTorchSim's script, with a request for each image."""
    scheduler = Scheduler(
        num_request_queue=1, max_batch=max_batch, engine_select=Scheduler.FIFO_ENGINE, togsim_config=config
    )
    device = scheduler.execution_engine.module.custom_device()
    compiled = torch.compile(dynamic=False)(detector.to(device, memory_format=torch.channels_last))
    SchedulerDNNModel.register_model("detector", compiled)
    requests = [Request("detector", [image.to(device=device)], [], request_queue_idx=0) for image in images]
    for request in requests:
        scheduler.add_request(request, request_time=0)
    while not scheduler.is_finished():
        with torch.no_grad():
            scheduler.schedule()
    assert [request.error for request in requests] == [None] * len(requests)
    assert min(scheduler.report().requests["latency_s"].to_pylist()) > 0
    return [request.output for request in requests]


@torch.no_grad()
def on_cpu(detector, image):
    return copy.deepcopy(detector).to(memory_format=torch.channels_last)(image)


@pytest.mark.parametrize("batch", [1, 2])
def test_ssdlite_gives_the_cpus_detections(batch):
    detector, (image,), _ = build_model(SSD, f"{batch}x3x320x320")
    expected = on_cpu(detector, image)
    assert all(len(found["scores"].unique()) > 10 for found in expected)
    outputs = run_script(detector, image.split(1), "tpuv3", max_batch=batch)
    torch.testing.assert_close(outputs, [[found] for found in expected], check_device=False)


def test_yolov5s_gives_the_cpus_output():
    detector, (image,), _ = build_model("yolov5s", "1x3x640x640")
    expected = on_cpu(detector, image)
    assert expected[0].std() > 0.01
    torch.testing.assert_close(run_script(detector, [image], "tpuv3"), [expected], check_device=False)
