"""DER++ (Buzzega and others, 2020) as one agent, beside unchanged baselines."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch.nn.functional import mse_loss

import retadapt as ra
from retadapt.torch import MLP, Method, Split


class DarkExperienceReplay(Method):
    """Replays examples against their labels, and against the logits that the network once gave.

    The paper notes logits as examples enter the buffer; here that is at the end of their task.
    """

    def __init__(self, alpha=0.1, beta=0.5):
        self.alpha, self.beta, self.logits = alpha, beta, []

    def step(self, trainer, current, replayed):
        losses = [trainer.loss(trainer.model(current.x), current.y)] if current else []
        if replayed:
            places = zip(replayed.tasks, replayed.indices, strict=True)
            then = torch.stack([self.logits[task][index] for task, index in places])
            now = trainer.model(replayed.x)
            losses += [self.alpha * mse_loss(now, then), self.beta * trainer.loss(now, replayed.y)]
        trainer.descend(sum(losses))

    @torch.no_grad()
    def end_task(self, trainer):
        model = deepcopy(trainer.model).eval()  # With no dropout, and BatchNorm left as it is.
        self.logits.append(torch.cat([model(batch.x) for batch in trainer.batches()]))


mlp = MLP(hidden=[32])
der = ra.Agent("reservoir:50", name="DER++", learner=replace(mlp, method=DarkExperienceReplay()))
result = ra.compare(
    Split(),
    agents=["reservoir:50", "ewc:10", der],
    learner=mlp,
    durations=100,
    seeds=3,
    settle=False,
)
print(result.summary())
print(result.to_frame().select("agent", "ale", "final_accuracy", "forgetting"))
