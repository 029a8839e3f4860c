import copy

from tkgc.models.embedding.timeplex import TimePlex
from tkgc.ranking.task import Task
from tkgc.training.trainer import Trainer


def test_the_base_is_trained_first_and_then_only_the_constraints(small):
    task = Task(small)
    model = TimePlex(task.graph, dim=4, recurrence_weight=5.0, pair_weight=3.0, base_epochs=1)
    trainer = Trainer(model, task)
    for epoch, expected_modules in enumerate([{"entities", "relations", "times"}, {"gadgets"}], 1):
        previous_state = copy.deepcopy(model.state_dict())
        trainer.run_epoch(epoch)
        changed_names = [name for name, value in model.state_dict().items() if not value.equal(previous_state[name])]
        assert {name.partition(".")[0] for name in changed_names} == expected_modules
