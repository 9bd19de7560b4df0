"""A predictive agent of one's own: each task starts from the stored network that fits it best."""

from dataclasses import replace

import retadapt as ra
from retadapt.torch import MLP, Method, Shuffled


class Recall(Method):
    def __init__(self, stored=4):
        self.stored, self.networks = stored, []

    def begin_update(self, trainer, batch):
        if trainer.update == 0 and self.networks:
            probes = [trainer.probe(batch, network) for network in self.networks]
            errors = [float((guesses - truths).square().sum()) for guesses, truths in probes]
            best = errors.index(min(errors))
            trainer.load(self.networks[best])
            trainer.log("tasks back", len(errors) - best)

    def end_task(self, trainer):
        self.networks = [*self.networks, trainer.weights()][-self.stored :]


mlp = MLP(hidden=[32], accuracy_matrix=False)
recall = ra.Agent("warm", name="recall", learner=replace(mlp, method=Recall()))
result = ra.compare(
    Shuffled(tasks=9, cycle=3),
    agents=["predictive", recall],
    learner=mlp,
    durations=30,
    seeds=3,
    settle=False,
    jobs=1,
)
print(result)
print(result.to_frame("task").filter(agent="recall").select("task", "ale", "tasks back"))
