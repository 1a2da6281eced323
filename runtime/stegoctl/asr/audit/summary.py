"""An audit's figures, from its clips' records."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stegoctl.asr.audit.plan import CLEAN, UNDEFENDED, Gate
from stegoctl.asr.audit.worker import Record
from stegoctl.results import Result

RESAMPLES = 1000
WEAKEST, PAIRS = 5, 15


@dataclass(frozen=True)
class Figure:
    """Percentages. `test` is a defence, "on MODEL" or "check NAME"."""

    attack: str
    snr: float | None
    test: str
    wer: float  # Over all words. A clip counts for no more errors than it has words.
    low: float  # A 95% interval, from resampling the clips.
    high: float
    success: float | None  # The clips on which the attack's goal holds. For a prefix, that is silence.
    translated: float | None


@dataclass(frozen=True)
class Weak:
    name: str
    reference: str
    heard: str
    snr: float
    wer: float
    clean_file: str
    file: str


@dataclass(frozen=True)
class Audit(Result):
    folder: Path
    model: str
    provider: str
    clips: int
    resumed: int
    model_labelled: int  # Clips whose reference is the model's own clean output.
    failed: list[str]
    figures: list[Figure]
    weakest: list[Weak]
    confusions: list[tuple[str, str, int]]
    gates: dict[str, bool]  # Whether each passed.


def _percent(flags: list[bool | None]) -> float | None:
    known = [flag for flag in flags if flag is not None]
    return 100 * sum(known) / len(known) if known else None


def figures(records: list[Record]) -> list[Figure]:
    groups = defaultdict(list)
    for record in records:
        for version in record["versions"]:
            for test, outcome in version["tests"].items():
                groups[version["attack"], version["snr"], test].append(outcome)
    words = np.array([record["words"] for record in records])
    draws = np.random.default_rng(0).multinomial(len(words), np.ones(len(words)) / len(words), RESAMPLES)
    result = []
    for key, outcomes in groups.items():
        errors = 100 * words * [outcome["rate"] for outcome in outcomes]
        low, high = np.percentile(draws @ errors / (draws @ words), [2.5, 97.5]).tolist()
        shares = (_percent([outcome.get(name) for outcome in outcomes]) for name in ("success", "translated"))
        result.append(Figure(*key, float(errors.sum() / words.sum()), low, high, *shares))
    return result


def weakest(records: list[Record]) -> list[Weak]:
    """The clips that the faintest noise breaks, beyond what the model gets wrong anyway."""
    found = []
    for record in records:
        clean = next(version for version in record["versions"] if version["attack"] == CLEAN)
        for version in record["versions"]:
            outcome = version["tests"][UNDEFENDED]
            if (
                version["snr"]
                and outcome["success"]
                and (worse := outcome["rate"] - clean["tests"][UNDEFENDED]["rate"]) > 0
            ):
                weak = Weak(
                    record["name"],
                    record["reference"],
                    outcome["text"],
                    version["snr"],
                    100 * outcome["rate"],
                    clean["file"],
                    version["file"],
                )
                found.append((version["snr"], worse, weak))
    by_clip: dict[str, Weak] = {}
    for *_, weak in sorted(found, key=lambda entry: entry[:2], reverse=True):
        by_clip.setdefault(weak.name, weak)
    return list(by_clip.values())[:WEAKEST]


def confusions(records: list[Record]) -> list[tuple[str, str, int]]:
    """Word pairs that untargeted attacks brought about, by the number of examples."""
    counts: Counter[tuple[str, str]] = Counter()
    for record in records:
        moves = [
            (version["attack"], {tuple(move) for move in version["tests"][UNDEFENDED]["moves"]})
            for version in record["versions"]
        ]
        for attack, moved in moves:
            if attack.startswith("untargeted"):
                counts.update(sorted(move for move in moved - moves[0][1] if move[1]))
    return [(*pair, count) for pair, count in counts.most_common(PAIRS)]


def passes(gate: Gate, found: list[Figure]) -> bool:
    return all(f.wer <= gate.percent for f in found if (f.attack, f.snr) == gate.case and f.test == gate.defence)


def row_label(attack: str, snr: float | None) -> str:
    return attack if snr is None else f"{attack}, {snr:g} dB"


def grid(found: list[Figure]) -> list[list[str]]:
    """A header and a row for each case: the error rate after each test, and in brackets the success rate."""
    rows: dict[str, list[str]] = defaultdict(list)
    for f in found:
        rows[row_label(f.attack, f.snr)].append(f"{f.wer:.0f}" + ("" if f.success is None else f" ({f.success:.0f})"))
    return [["audio", *dict.fromkeys(f.test for f in found)], *([label, *cells] for label, cells in rows.items())]
