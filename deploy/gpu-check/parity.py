"""Trains small models in kerf and in PyTorch's float64, and compares losses, gradient norms and every update."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from llama_folder import read_weights
from parity_cases import MODELS, OWN, SUITES, Case
from reference import STEPS, Outcome, Problem

# A run that hangs must leave time to report the others. kerf's own limit comes first, since it names the silent rank.
HANG_SECONDS, RUN_SECONDS = 120, 180


@dataclass(frozen=True)
class Limits:
    """On relative errors against float64."""

    loss: float
    grad_norm: float
    updates: dict[str, float]


class RunError(Exception):
    pass


def limits_for(problem: Problem, dtype: str, device: str) -> Limits:
    if dtype == "float32":
        return Limits(2e-6, 2e-5, dict.fromkeys(problem.start, 5e-4))
    # One number's error under autocast may be near zero by luck, so only whole tensors are held to it.
    theirs = problem.update_errors(problem.train(torch.float32, device, autocast=True))
    return Limits(2e-3, 2e-2, {name: 2 * error for name, error in theirs.items()})


def check_what_ran(log: str, device: str, case: Case) -> None:
    def expect(label: str, words: str, unwanted: str | None = None) -> None:
        line = next((line for line in log.splitlines() if line.split()[1:2] == [label]), f"no {label} line")
        if words not in line or (unwanted and unwanted in line):
            raise RunError(f"the case is for {words}, but the log has: {line}")

    expect("device", f"{device} in {case.dtype}")
    if case.transport:
        expect("device", f"over {case.transport}")
    if case.attention:
        expect("kernels", case.attention, "cuDNN" if case.attention == OWN else OWN)


def train_in_kerf(kerf: Path, device: str, case: Case, problem: Problem) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        run, exported = Path(scratch, "run"), Path(scratch, "exported")
        environment = {**os.environ, "TMPDIR": scratch}  # mpiruns that start together race for a shared one

        def call(ranks: int, *arguments: str | Path) -> str:
            log = Path(scratch, "log")
            try:
                with log.open("w") as output:
                    subprocess.run(
                        [kerf, *arguments],
                        env={**environment, "RANKS": str(ranks)},
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        timeout=RUN_SECONDS,
                        check=True,
                    )
            except subprocess.SubprocessError as error:
                raise RunError(f"{error}\n{log.read_text(errors='replace')}") from error
            return log.read_text(errors="replace")

        keys = [f"run.dir={run}", f"train.device={device}", f"train.dtype={case.dtype}", *case.keys]
        axes = ("tensor", "pipeline", "data", "context")
        keys += [f"parallel.{axis}={n}" for axis, n in zip(axes, case.layout, strict=False)]
        keys.append(f"run.hang_timeout={HANG_SECONDS}")
        if case.transport:
            keys.append(f"parallel.transport={case.transport.lower()}")
        check_what_ran(call(math.prod(case.layout), "train", problem.config, *keys), device, case)
        call(1, "export", run, "--out", exported, "--dtype", "float32")
        rows = [json.loads(row) for row in (run / "metrics.jsonl").read_text().splitlines()]
        weights = read_weights(exported)
    if len(rows) != STEPS or weights.keys() != problem.start.keys():
        raise RunError(f"kerf reported {len(rows)} steps of {STEPS}, and exported {sorted(weights)}")
    if any(row["loss"] is None or row["grad_norm"] is None for row in rows):
        raise RunError("kerf's loss or gradient is not finite")
    return Outcome([row["loss"] for row in rows], [row["grad_norm"] for row in rows], weights)


def judge(outcome: Outcome, problem: Problem, limits: Limits) -> tuple[bool, str]:
    """Whether every error is within its limit, and the worst of each kind."""

    def by_step(got: list[float], exact: list[float], limit: float) -> list[tuple[str, float, float]]:
        return [(f"step {i + 1}", abs(got[i] / exact[i] - 1), limit) for i in range(STEPS)]

    kinds = {
        "loss": by_step(outcome.losses, problem.exact.losses, limits.loss),
        "norm": by_step(outcome.grad_norms, problem.exact.grad_norms, limits.grad_norm),
        "update": [(name, error, limits.updates[name]) for name, error in problem.update_errors(outcome).items()],
    }
    within, notes = True, []
    for kind, errors in kinds.items():
        where, error, limit = max(errors, key=lambda it: math.inf if math.isnan(it[1]) else it[1] / it[2])
        notes.append(f"{kind} {error:.1e} of {limit:.1e}" + ("" if error <= limit else f" at {where}"))
        within &= error <= limit
    return within, ", ".join(notes)


def report(ok: bool, what: object, note: str) -> bool:
    print(f"{'ok  ' if ok else 'FAIL'}  {what!s:56}  {note}", flush=True)
    return ok


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--kerf", type=Path, required=True, help="a launcher that reads RANKS, as kerf.sh does")
    parser.add_argument("--suite", choices=SUITES, default="kernels")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} sees no GPU")
    cases = SUITES[args.suite](args.device)
    # A GPU run spends most of its time in starting, so several go at once. Not over NCCL: its kernels spin while they
    # wait, and would take the card's time slices from the rank that they wait for.
    at_once = 1 if any(case.transport for case in cases) else min(4, max(1, len(os.sched_getaffinity(0)) // 4))
    torch.set_num_threads(at_once)

    print(f"PyTorch {torch.__version__}. Layouts are tensor x pipeline x data (x context); errors come with limits.")
    results = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(at_once) as pool:
        problems, limits, runs = {}, {}, {}
        for case in cases:
            if case.model not in problems:
                problems[case.model] = Problem(MODELS[case.model], Path(scratch, case.model))
            runs[case] = pool.submit(train_in_kerf, args.kerf, args.device, case, problems[case.model])
        for case, run in runs.items():
            problem = problems[case.model]
            try:
                outcome = run.result()
            except RunError as error:
                results.append(report(False, case, str(error)))
                continue
            if (case.model, case.dtype) not in limits:
                limits[case.model, case.dtype] = limits_for(problem, case.dtype, args.device)
            within, note = judge(outcome, problem, limits[case.model, case.dtype])
            if case.planted:
                note = f"a planted fault, {'not ' if within else ''}caught: {note}"
            results.append(report(within != case.planted, case, note))
    print(f"{sum(results)} of {len(results)} cases passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
