"""What the validations so far say about going on."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """The host's part of a checkpoint. `stalls` counts the latest verdicts of too little gain."""

    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    judged_step: int = 0
    judged_score: float | None = None
    stalls: int = 0
    finished: bool = False
    summed_logloss: float = 0.0  # over the steps since the last validation
    history: list[dict[str, Any]] = field(default_factory=list)

    def advance(self, loglosses: list[float]) -> None:
        self.step += len(loglosses)
        self.summed_logloss += sum(loglosses)

    def record(self, score: float | None, **details: Any) -> None:
        """Note a validation at the current step. A higher `score` is better, and None cannot be the best."""
        steps = self.step - (self.history[-1]["step"] if self.history else 0)
        self.history.append({"step": self.step, "train_logloss": self.summed_logloss / steps, **details})
        self.summed_logloss = 0.0
        if score is not None and (self.best_score is None or score > self.best_score):
            self.best_step, self.best_score = self.step, score

    def judge(self, min_gain: float, fewest_steps: int) -> bool:
        """Whether the best score has stalled since the last verdict. After too few steps that would only be noise."""
        if self.best_score is None or self.step - self.judged_step < fewest_steps:
            return False
        has_stalled = self.judged_score is not None and self.best_score - self.judged_score <= min_gain
        self.stalls = self.stalls + 1 if has_stalled else 0
        self.judged_step, self.judged_score = self.step, self.best_score
        return has_stalled
