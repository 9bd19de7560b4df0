"""The network learners against plain PyTorch loops, and against Avalanche if it is installed."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import Finding, command, seconds, train
from retadapt.torch import MLP, Datasets, Network

TASKS, UPDATES, BATCH, SEEDS = 2, 2000, 32, 16
AVALANCHE = Path(".venv-avalanche/bin/python")


def module() -> nn.Module:
    return nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))


def plain_loop(batches: Iterator[tuple[torch.Tensor, torch.Tensor]]) -> None:
    model = module()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def measure() -> Iterator[Finding]:
    torch.set_num_threads(1)
    x = torch.randn(20_000, 196)
    y = (x @ torch.randn(196, 10)).argmax(1)
    stream, total = Datasets([((x, y), (x[:1000], y[:1000]))] * TASKS), TASKS * UPDATES
    sampler = torch.utils.data.RandomSampler(x, replacement=True, num_samples=total * BATCH)
    loader, stacked, in_memory, own = seconds(
        lambda: plain_loop(iter(DataLoader(TensorDataset(x, y), BATCH, sampler=sampler))),
        lambda: train(stream, MLP(hidden=[64]), UPDATES, SEEDS),
        lambda: plain_loop((x[rows], y[rows]) for rows in torch.randint(len(x), (total, BATCH))),
        lambda: train(stream, Network(module), UPDATES),
        repeats=5,
    )
    rate = SEEDS * total / stacked
    detail = f"{rate:,.0f} against {total / loader:,.0f} updates a second"
    yield Finding(
        "mlp, 16 seeds, against a DataLoader loop", detail, rate * loader / total, at_least=5
    )
    detail = f"{own:.2f} against {in_memory:.2f} s"
    yield Finding("own module's time against a plain loop", detail, own / in_memory, at_most=1.1)
    if AVALANCHE.exists():
        script = Path(__file__).with_name("avalanche_peer.py")
        printed = subprocess.run([AVALANCHE, script], capture_output=True, text=True, check=True)
        for name, speed in (line.split() for line in printed.stdout.splitlines()[-2:]):
            detail = (
                f"{rate:,.0f} (own module {total / own:,.0f}) against {float(speed):,.0f} a second"
            )
            yield Finding(f"mlp against Avalanche's {name}", detail, rate / float(speed))
    few, many = map(peak_memory, (10, 100))
    yield Finding(
        "memory at 100 tasks over 10, rotated",
        f"{many:.2f} against {few:.2f} GB",
        many / few,
        at_most=1.1,
    )


def peak_memory(tasks: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(
            f'[stream]\nkind = "rotated"\ndataset = "fashion-mnist"\nside = 14\ntasks = {tasks}'
        )
        options = "--agents jtl --durations 10 --seeds 1 --no-settle --jobs 1"
        return command(["compare", study, *options.split()])[1]
