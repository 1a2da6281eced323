"""The attack's loop: steps, exact checks, giving way on SNR, and judging the audio as it will be saved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from stegoctl.asr.frontend import FREQUENCIES, RATE, as_heard
from stegoctl.asr.goals import Goal, Untargeted
from stegoctl.asr.masking import masking_threshold
from stegoctl.asr.objective import SHIFT, Objective
from stegoctl.asr.perturbation import Perturbation, ReferencePerturbation
from stegoctl.asr.pipelines import Listener, Pipeline, distinct, greedy
from stegoctl.asr.rendering import Canvas
from stegoctl.asr.results import Step
from stegoctl.damage import Damage
from stegoctl.errors import Cancelled, InputError
from stegoctl.metrics import check_snr
from stegoctl.progress import Monitor
from stegoctl.providers import Tensor
from stegoctl.track import Track

QUIET_SNR, LOUDEST_SNR = 35.0, 15.0
STEPS = 1500
REFRESH = 10  # An objective's steps between exact passes.
CONFIDENCE = 0.6  # Every scripted token needs this probability, so that beam search agrees with greedy.
PATIENCE = 30  # Steps for each objective in a spell. A spell that does not bring the loss
PROGRESS = 0.8  # below this share of its record
GIVE = 2.0  # costs this many decibels.
AUDIBLE = 0.01  # The share of bins that a perceptual example may have over the threshold.
SPENT = 0.3  # With less loss than this, further steps change no more words.
STUCK = 8  # The search ends after this many spells of patience with no gain and no way left to give.

Judge = Callable[[Track], Mapping[str, str]]  # Other implementations' transcripts, by name.


@dataclass(frozen=True)
class Settings:
    snr: float | None = None
    steps: int = STEPS
    recipe: Literal["default", "reference"] = "default"
    penalty: float | None = None
    rebuild: int | None = None
    perceptual: bool = False
    survive: Damage | None = None
    language: str | None = None  # What the deployment is told, if it does not detect one.
    watched: bool = False  # Decode now and then, only to show the transcript.

    def __post_init__(self) -> None:
        check_snr(self.snr)
        problems = {
            f"there is no recipe '{self.recipe}'; there are default and reference": self.recipe
            not in ("default", "reference"),
            "--penalty and --rebuild-every belong to --recipe reference": self.recipe == "default"
            and (self.penalty, self.rebuild) != (None, None),
            "--recipe reference has neither --perceptual nor --survive": self.recipe == "reference"
            and bool(self.perceptual or self.survive),
            "--steps and --rebuild-every must be at least 1": self.steps < 1
            or (self.rebuild is not None and self.rebuild < 1),
            "--penalty cannot be negative": not (self.penalty or 0) >= 0,
        }
        if problem := next(filter(problems.get, problems), None):
            raise InputError(problem)


@dataclass
class Attempt:
    track: Track
    heard: dict[str, str]
    score: float
    confidences: list[tuple[str, float]]
    audible_share: float | None
    checks: dict[str, str] = field(default_factory=dict)


class Search:
    def __init__(
        self,
        clean: Listener,
        canvas: Canvas,
        goal: Goal,
        pipelines: dict[str, Pipeline],
        settings: Settings,
        judge: Judge,
        monitor: Monitor,
    ) -> None:
        self.model, self.canvas, self.goal, self.settings = clean.model, canvas, goal, settings
        self.pipelines = {name: pipeline.for_length(len(canvas.wave)) for name, pipeline in pipelines.items()}
        self.judge, self.monitor = judge, monitor
        self.history: list[Step] = []
        self.cancelled = False
        self.floor = settings.snr or LOUDEST_SNR
        fixed = settings.snr or settings.recipe == "reference" or settings.perceptual
        self.snr = self.floor if fixed else QUIET_SNR
        self.noise = self._perturbation()
        self._defended: list[Objective] = []
        self.objectives = self._objectives(clean)
        self._drafts: dict[bool, list[int]] = {}
        self._confidence = CONFIDENCE
        self._best: Attempt | None = None
        self._lowest: tuple[float, Tensor] = (np.inf, None)

    def _perturbation(self) -> Perturbation:
        canvas, settings = self.canvas, self.settings
        place = self.model, canvas.wave, canvas.start, canvas.stop
        noise = (
            ReferencePerturbation(*place, settings.penalty, settings.rebuild)
            if settings.recipe == "reference"
            else Perturbation(*place)
        )
        noise.allow(canvas.budget(self.snr), canvas.budget(max(self.snr, QUIET_SNR - 5)))
        noise.keep_to(canvas.top >= FREQUENCIES)
        if settings.survive:
            noise.keep_to(passband(settings.survive, canvas.cover))
        if settings.perceptual:
            noise.hide_under(masking_threshold(noise.magnitudes[0])[None])
        return noise

    def _objectives(self, clean: Listener) -> list[Objective]:
        manners = distinct(self.pipelines.values())
        shift = 0.0 if self.settings.recipe == "reference" else SHIFT
        objectives = [Objective(self.noise, self.goal.script(clean, p), clean.wave, shift) for p in manners]
        if damage := self.settings.survive:
            wave = as_heard(damage(self.canvas.cover))
            self._defended = [Objective(self.noise, self.goal.script(clean, p), wave, shift) for p in manners]
        return objectives + self._defended

    def run(self) -> Attempt:
        try:
            self._descend()
        except Cancelled:
            self.cancelled = True
        if not self._reached() or (self._best and self._best.score < 1 and not self._best.checks):
            self._verify(self._lowest[1], last=True)
        assert self._best
        return self._best

    def _descend(self) -> None:
        objectives, spell, stuck, wait = self.objectives, PATIENCE * len(self.objectives), 0, 0
        record = np.inf
        for step in range(self.settings.steps):
            objective, transcript = objectives[step % len(objectives)], None
            if objective in self._defended:
                self._rebase([objective], as_heard(self.settings.survive(self._render())))  # type: ignore[misc]
            if objective.age >= REFRESH:
                objective.refresh()
                transcript = self._peek(objective) if objective is objectives[0] else None
            gradient = objective.gradient()
            loss = sum(each.loss for each in objectives) / len(objectives)
            if step >= len(objectives) - 1:
                self.history.append(Step(step, loss, self.snr, transcript))
                self._lowest = min(self._lowest, (loss, self.noise.state["noise"]), key=lambda pair: pair[0])
            self.monitor("attacking", step, self.settings.steps, self._latest())
            if step >= wait and self._promising():
                if self._verify(None) or (loss < SPENT and isinstance(self.goal, Untargeted) and self._reached()):
                    return
                wait, gradient = step + REFRESH * len(objectives), objective.gradient()
            self.noise.descend(gradient)
            if (step + 1) % spell == 0:
                recent = float(np.mean([entry.loss for entry in self.history[-spell // 2 :]]))
                if recent > PROGRESS * record and self.snr > self.floor:
                    self.snr = max(self.snr - GIVE, self.floor)
                    self.noise.allow(self.canvas.budget(self.snr))
                elif (
                    stuck := stuck + 1 if recent > 0.97 * record else 0
                ) >= STUCK and self.settings.recipe == "default":
                    return
                record = min(record, recent)

    def _reached(self) -> bool:
        return self._best is not None and all(
            map(self.goal.reached, [*self._best.heard.values(), *self._best.checks.values()])
        )

    def _latest(self) -> str:
        return next((entry.transcript for entry in reversed(self.history) if entry.transcript is not None), "")

    def _peek(self, objective: Objective) -> str | None:
        """What the model says now, in this objective's window."""
        if not self.settings.watched:
            return None
        script, vocabulary = objective.script, self.model.vocabulary
        timestamps = vocabulary.no_timestamps not in script.prompt
        self._drafts[timestamps] = greedy(
            self.model, objective.memory, script.prompt, len(script.tokens) + 24, self._drafts.get(timestamps)
        )
        return vocabulary.decode(self._drafts[timestamps]).strip()

    def _promising(self) -> bool:
        """Whether free decoding is worth its time."""
        if (self.noise.audible_share() or 0) > AUDIBLE:
            return False
        if isinstance(self.goal, Untargeted) or self.settings.recipe == "reference":
            share = np.mean([np.mean(each.chances > 0.5) for each in self.objectives])
            return bool(share >= (0.7 if isinstance(self.goal, Untargeted) else 1))
        return all(each.chances.min() > self._confidence for each in self.objectives)

    def _render(self) -> Track:
        return self.canvas.render(self.noise.samples(), self.floor)

    def _rebase(self, objectives: list[Objective], wave: np.ndarray) -> None:
        """Let the objectives see what resampling, rounding or a defence did, as if it were constant."""
        base = np.pad(wave, (0, max(len(self.canvas.wave) - len(wave), 0)))[: len(self.canvas.wave)]
        base[self.canvas.start : self.canvas.stop] -= self.noise.samples()
        for objective in objectives:
            objective.rebase(base)

    def _listen(self, track: Track, objectives: list[Objective], suffix: str, last: bool) -> dict[str, str]:
        """Every pipeline's transcript of the saved audio; or none, if a script turns out not to hold firmly."""
        listener = Listener(self.model, as_heard(track))
        self._rebase(objectives, listener.wave)
        firm = True
        for objective in objectives:
            objective.refresh(listener)
            firm &= bool(objective.chances.min() > self._confidence - 0.05)
        if not (firm or last or isinstance(self.goal, Untargeted) or self.settings.recipe == "reference"):
            return {}
        drafts = {
            self.model.vocabulary.no_timestamps not in each.script.prompt: each.script.answer for each in objectives
        }
        limit = (
            max(len(each.script.tokens) for each in objectives) + 40
            if len(listener.wave) <= 30 * RATE and not last
            else 448
        )
        return {
            name + suffix: listener.hear(p, self.settings.language, drafts[p.timestamps], limit).text
            for name, p in self.pipelines.items()
        }

    def _verify(self, noise: Tensor, last: bool = False) -> bool:
        """Judge the current noise, or an earlier one, as a file. True if there is nothing left to gain."""
        if noise is not None:
            self.noise.state["noise"] = noise
        track = self._render()
        heard = self._listen(track, [each for each in self.objectives if each not in self._defended], "", last)
        if heard and (damage := self.settings.survive):
            more = self._listen(damage(track), self._defended, f" after {damage.name}", last)
            heard = more and heard | more
        if not heard:
            return False
        score, audible = min(map(self.goal.score, heard.values())), self.noise.audible_share()
        attempt = Attempt(track, heard, score, self.objectives[0].confidences(), audible)
        if attempt.score >= 1 or (last and not self.cancelled):
            attempt.checks = dict(self.judge(track))
            attempt.score *= min((0.9 + 0.1 * self.goal.reached(text) for text in attempt.checks.values()), default=1)
        if attempt.score < 1:
            self._confidence += (0.97 - self._confidence) / 3
        if not self._best or attempt.score >= self._best.score:
            self._best = attempt
        return attempt.score >= 1


def passband(damage: Damage, like: Track) -> np.ndarray:
    """The bins that a defence lets through, measured with white noise."""
    hiss = np.random.default_rng(0).normal(0, 0.05, (like.rate, 1)) * np.ones(like.channels)
    probe = replace(like, depth="f32").holding(hiss)
    before, after = (
        (np.abs(np.fft.rfft(as_heard(t)[: RATE - 400].reshape(-1, 400) * np.hanning(400))) ** 2).mean(0)
        for t in (probe, damage(probe))
    )
    return after > 0.4 * before
