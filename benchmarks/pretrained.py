"""ResNet-18 against a plain loop, and a study of a frozen one against one pass over its images."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import nn

import retadapt as ra
from benchmarks.measure import Finding, train
from retadapt.torch import Datasets, Pretrained, ResNet18

UPDATES, BATCH = 8, 32
BACKBONE, IMAGES, SIDE = "microsoft/resnet-18", 5000, 64


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure() -> Iterator[Finding]:
    torch.set_num_threads(1)
    yield from_scratch()
    yield frozen()


def from_scratch() -> Finding:
    x, y = torch.randn(1000, 3, 32, 32), torch.arange(1000) % 10
    # Two scores a task of one image stand for no scoring.
    stream = Datasets([((x, y), (x[:1], y[:1]))] * 2)
    learner = ResNet18(scores=2, accuracy_matrix=False)

    def plain_loop() -> None:
        model = learner._build(stream._examples)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for rows in torch.randint(len(x), (2 * UPDATES, BATCH)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()

    calls = plain_loop, lambda: train(stream, learner, UPDATES)
    plain, own = map(min, zip(*([*map(cpu_seconds, calls)] for _ in range(2)), strict=True))
    detail = f"{own:.1f} against {plain:.1f} s"
    return Finding("resnet18's time against a plain loop", detail, own / plain, at_most=1.1)


def frozen() -> Finding:
    from transformers import AutoModel

    x, y = torch.rand(5, IMAGES // 5, 3, SIDE, SIDE), torch.arange(IMAGES // 5) % 10
    stream = Datasets([((images[:800], y[:800]), (images[800:], y[800:])) for images in x])
    model = AutoModel.from_pretrained(BACKBONE)
    with torch.no_grad():
        once = cpu_seconds(
            lambda: [model(part).pooler_output for part in x.flatten(0, 1).split(BATCH)]
        )
    options = {"agents": "itl,warm,jtl", "durations": [10, 100], "seeds": 4, "jobs": 1}
    study = cpu_seconds(
        lambda: ra.compare(stream, learner=Pretrained(BACKBONE, side=SIDE), settle=False, **options)
    )
    what = f"study of a frozen ResNet-18 against one pass, {IMAGES:,} images of {SIDE} pixels"
    return Finding(what, f"{study:.1f} against {once:.1f} s", study / once, at_most=1.5)
