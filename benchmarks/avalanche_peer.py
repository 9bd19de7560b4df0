"""Prints the updates a second of Avalanche's strategies. It runs in Avalanche's own environment."""

import time

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import as_classification_dataset
from avalanche.training import Naive, Replay
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

TASKS, ROWS, BATCH = 2, 20_000, 32

torch.set_num_threads(1)
x = torch.randn(ROWS, 196)
y = (x @ torch.randn(196, 10)).argmax(1)
data = TensorDataset(x, y)
data.targets = y.tolist()
stream = benchmark_from_datasets(train=[as_classification_dataset(data)] * TASKS).train_stream
for kind in (Naive, Replay):
    model = nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
    strategy = kind(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        evaluator=EvaluationPlugin(loggers=[]),
    )
    start = time.perf_counter()
    for experience in stream:
        strategy.train(experience, pin_memory=False)
    print(kind.__name__, strategy.clock.train_iterations / (time.perf_counter() - start))
