"""Lets the planner choose a layout for two ranks, and times its choice against pinned ones."""

import json
import random
import statistics
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from jobs import MPIRUN, Layout, Options, Steps, peak_wrapper, pinned, train
from models import Model

UNPINNED_STEPS = 10
FASTEST_KEPT = 3


@dataclass(frozen=True)
class Setting:
    layout: Layout
    micro_batch: int

    @staticmethod
    def of(plan: Mapping[str, Any]) -> "Setting":
        names = ["tensor", "pipeline", "data", "context", "tensor_chunks", "recompute", "sequence", "shard_optimizer"]
        names += ["schedule", "chunks"] if plan["pipeline"] > 1 else []
        return Setting(Layout(**{name: plan[name] for name in names}), plan["micro_batch"])

    @property
    def mesh(self) -> str:
        return next(axis for axis in ("tensor", "pipeline", "data", "context") if getattr(self.layout, axis) > 1)

    def __str__(self) -> str:
        layout = self.layout
        words = {
            self.mesh: True,
            "sequence": layout.sequence,
            "sharded": layout.shard_optimizer,
            f"{layout.tensor_chunks} tensor chunks": layout.tensor_chunks > 1,
            layout.schedule: layout.pipeline > 1,
            f"{layout.chunks} chunks": layout.chunks > 1,
            f"micro-batch {self.micro_batch}": True,
            f"{layout.recompute} recomputation": layout.recompute != "none",
        }
        return ", ".join(word for word, applies in words.items() if applies)


def every_setting(model: Model) -> list[Setting]:
    """On two ranks, without recomputation. Each count of micro-batches has the smallest size that gives it."""
    layouts = [Layout(tensor=2, sequence=sequence) for sequence in (False, True)]
    layouts += [Layout(pipeline=2, schedule=schedule) for schedule in ("1f1b", "gpipe", "zero_bubble")]
    most_chunks = (model.layers + 1) // 2  # the output head may be a stage
    layouts += [Layout(pipeline=2, schedule="interleaved", chunks=chunks) for chunks in range(2, most_chunks + 1)]
    layouts += [Layout(data=2, shard_optimizer=sharded) for sharded in (False, True) if model.batch > 1]
    layouts += [Layout(context=2, shard_optimizer=sharded) for sharded in (False, True)]
    settings = []
    for layout in layouts:
        share = -(-model.batch // layout.data)
        settings += [Setting(layout, size) for size in sorted({-(-share // count) for count in range(1, share + 1)})]
    return settings


@dataclass(frozen=True)
class Run:
    setting: Setting
    plan: Mapping[str, Any]
    steps: Steps
    peak_bytes: Sequence[int]  # each rank's, from its start to the end of its checkpoint

    @property
    def fastest_step(self) -> float:
        return min(row["step_seconds"] for row in self.steps.rows)


@dataclass(frozen=True)
class Trials:
    """One model on one pair of ranks. Every run is added to `log`."""

    options: Options
    name: str
    log: list[dict[str, Any]]
    model_keys: Sequence[str] = ()
    launcher: Sequence[object] = field(default_factory=MPIRUN.split)

    def run(self, phase: str, setting: Setting | None) -> Run:
        """Without a setting, the planner chooses."""
        model = self.options.model
        if setting:
            model = replace(model, micro_batch=setting.micro_batch)
        else:
            model = replace(model, timed_steps=UNPINNED_STEPS)
        keys = [*self.model_keys, *(setting.layout.keys if setting else [])]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            peaks = {folder / f"peak-{core}": core for core in self.options.cores}
            wrappers = [[*pinned(core), *peak_wrapper(file)] for file, core in peaks.items()]
            train(self.options, model, keys, folder, self.launcher, wrappers)
            plan = json.loads((folder / "run/plan.json").read_text())
            run = Run(Setting.of(plan), plan, Steps.of(model, folder), [int(file.read_text()) for file in peaks])
        self.log.append({"model": self.name, "phase": phase, "title": str(run.setting), **asdict(run)})
        return run

    def screen(self, settings: Iterable[Setting]) -> dict[Setting, float]:
        """One run of each, shuffled so that a slow spell does not fall on one mesh. It gives their fastest steps."""
        order = list(settings)
        random.Random(0).shuffle(order)
        return {setting: self.run("screening", setting).fastest_step for setting in order}

    def race(self, chosen: Setting, rivals: Iterable[Setting]) -> dict[Setting, list[float]]:
        """The chosen setting's step time over each rival's, round by round. Every other round goes backwards."""
        order = list(dict.fromkeys(rival for rival in rivals if rival != chosen))
        order.insert(len(order) // 2, chosen)
        rounds = [
            {setting: self.run(f"round {index + 1}", setting).steps.seconds for setting in order[:: (-1) ** index]}
            for index in range(self.options.pairs)
        ]
        return {rival: [seconds[chosen] / seconds[rival] for seconds in rounds] for rival in order}


def best_of_each_mesh(seconds: Mapping[Setting, float]) -> list[Setting]:
    slowest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return list({setting.mesh: setting for setting in slowest_first}.values())


def sweep(trials: Trials, chosen: Setting) -> tuple[int, Setting, list[float]]:
    """Returns how many settings there were, the best, and the chosen one's step times over the best one's."""
    seconds = trials.screen(every_setting(trials.options.model))
    leader = min(seconds, key=seconds.__getitem__)
    seconds |= trials.screen(
        replace(leader, layout=replace(leader.layout, recompute=recompute)) for recompute in ("selective", "full")
    )
    fastest = sorted(seconds, key=seconds.__getitem__)[:FASTEST_KEPT]
    ratios = trials.race(chosen, [*fastest, *best_of_each_mesh(seconds)])
    best = max(ratios, key=lambda setting: statistics.median(ratios[setting]))
    # The greatest of several noisy ratios overstates, so the best runs against the chosen afresh.
    rematch = replace(trials, options=replace(trials.options, pairs=2 * trials.options.pairs))
    return len(seconds), best, ratios[best] if best == chosen else rematch.race(chosen, [best])[best]
