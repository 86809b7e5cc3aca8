"""A running trial's line to its study."""

from rlkit.sweeps.search_settings import SearchSettings
from rlkit.tracking.study import STUDY, load_optuna, open_storage
from rlkit.tracking.sweep import SweepMember


class Pruned(float):
    """What a job returns if it was stopped: the value that it had then."""


class Judge:
    """Hears a trial's intermediate values, and says when it should stop."""

    def __init__(self, member: SweepMember, settings: SearchSettings) -> None:
        optuna, storage = load_optuna(), open_storage(member.sweep)
        study = optuna.load_study(
            study_name=STUDY,
            storage=storage,
            sampler=optuna.samplers.RandomSampler(),  # idle, since the parameters are drawn
            pruner=settings.build_pruner(),
        )
        study_id = storage.get_study_id_from_name(STUDY)
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, member.number)
        self._trial = optuna.trial.Trial(study, trial_id)
        self.last_rung: int = storage.get_trial(trial_id).last_step or 0
        """The latest that it has been told of, perhaps before an interruption."""

    def report(self, value: float, rung: int) -> None:
        self._trial.report(value, rung)
        self.last_rung = rung

    def should_prune(self) -> bool:
        return bool(self.last_rung and self._trial.should_prune())
