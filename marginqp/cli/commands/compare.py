from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions, common_kind
from marginqp.cli.model_options import FormulationNames, ModelOptions, PricesOfSlack, numbers, split_names
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note

if TYPE_CHECKING:
    from marginqp.studies.comparison.result import Comparison

_grid = partial(Option, rich_help_panel="What to compare", show_default=False)
_running = partial(Option, rich_help_panel="Running")
_output = partial(Option, rich_help_panel="Output", metavar="FILE")
_SUITES = "quick, size, overlap, conditioning, offset, sparsity, degeneracy or ill_conditioned"


@dataclass(frozen=True)
class GridOptions:
    suite: Annotated[str | None, _grid(help=f"Generated data in place of files: {_SUITES}.")] = None
    seed: Annotated[int, _grid(help="The random seed for the suite's data; 0 by default.")] = 0
    formulation: FormulationNames = None
    C: PricesOfSlack = None
    backend: Annotated[
        list[str] | None,
        _grid(
            "--backend",
            "-b",
            metavar="NAME,...",
            help="The solvers to compare: those that solve takes, libsvm, liblinear, or your own as "
            "FILE.py:name. A solver's settings follow a colon, as in osqp:rho=0.1,1. By default, all "
            "that are installed.",
        ),
    ] = None
    question: Annotated[
        str | None,
        _grid(
            help="What to time. same-matrices, the default for QPs, is the solver's own time. end-to-end, "
            "the default for data, includes building the problem."
        ),
    ] = None
    mode: Annotated[
        list[str] | None,
        _grid(
            metavar="MODE",
            help="as-shipped runs a solver at its own default settings, and driven tightens them until it "
            "reaches each accuracy. Both by default.",
        ),
    ] = None
    accuracy: Annotated[
        list[str] | None,
        _grid(
            metavar="GAP,...",
            help="The relative gaps to reach. By default 1e-6 for QPs, and 1e-3, 1e-6 and 1e-9 for data.",
        ),
    ] = None
    repeats: Annotated[int, _grid(help="How many times each run is timed; 1 by default.")] = 1

    def formulations(self, model: ModelOptions) -> Any:
        """None leaves the choice to the suite."""
        if not (self.formulation or self.C or model.param) and model == ModelOptions(param=model.param):
            return None
        names = split_names(self.formulation) or ["soft_margin", "hinge", "dual"]
        families = [model.family(name) for name in names]
        # Each formulation gets the parameters that it has.
        values = model.sweep(self.C)
        settings = [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
        if unused := set(values).difference(*(family.signature.parameters for family in families)):
            raise mq.InputError(f"None of these formulations has the parameter {min(unused)}. Drop it.")
        common: dict[str, Any] = {"kernel": model.the_kernel(), "intercept": model.intercept}
        formulations = []
        for family in families:
            own = [{k: v for k, v in given.items() if k in family.signature.parameters} for given in settings]
            formulations += [family(**common, **given) for k, given in enumerate(own) if given not in own[:k]]
        return formulations


@dataclass(frozen=True)
class RunOptions:
    time_limit: Annotated[
        float | None, _running(help="Seconds for each run; 10 by default, and down to 2 for many QPs.")
    ] = None
    memory_limit: Annotated[
        float | None,
        _running(
            help="The memory that each run may use, in MiB; half of what is free by default.", metavar="MIB"
        ),
    ] = None
    threads: Annotated[int, _running(help="The threads that each run may use.")] = 1
    workers: Annotated[
        int, _running(help="Runs at a time on this machine. More than 1 disturbs the times.")
    ] = 1
    scheduler: Annotated[
        str | None,
        _running(help="Run on the Dask cluster whose scheduler has this address.", metavar="ADDRESS"),
    ] = None
    save: Annotated[
        Path | None,
        _running(
            help="Write each result to this file as it arrives. The same command then resumes where it "
            "stopped.",
            metavar="FILE",
        ),
    ] = None


@dataclass(frozen=True)
class ExportOptions:
    html: Annotated[Path | None, _output(help="Write the report as a web page.")] = None
    csv: Annotated[Path | None, _output(help="Write a CSV file with one line for each run.")] = None
    export: Annotated[
        list[str] | None,
        _output(
            help="Write the run with this row number as a script that repeats it (.py), or write its "
            "problem (.mps). May be repeated.",
            metavar="ROW=FILE",
        ),
    ] = None

    def writers(self, protected: list[Path]) -> list[tuple[Callable[..., Any], Path]]:
        """Checked before the runs, which may take hours."""
        from marginqp.studies.comparison.result import Comparison, require_writable

        wanted: list[tuple[Callable[..., Any], Path | None]] = [(Comparison.to_csv, self.csv)]
        wanted.append((Comparison.to_html, self.html))
        for row, _, file in (text.partition("=") for text in self.export or ()):
            write = {".py": Comparison.script, ".mps": Comparison.to_mps}.get(Path(file).suffix.lower())
            if write is None or not row.isdecimal():
                raise mq.InputError(f"--export takes ROW=FILE.py or ROW=FILE.mps, not {row}={file}.")
            wanted.append((partial(write, row=int(row)), Path(file)))
        for path in (path for _, path in wanted if path):
            require_writable(path, protected)
            protected = [*protected, path]
        return [(write, path) for write, path in wanted if path]


def command(
    grid: GridOptions,
    running: RunOptions,
    output: ExportOptions,
    reading: ReadOptions,
    model: ModelOptions,
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE",
            help="Data files, or QPs (.mps, .qps, .mat) and folders of them. Without any, a suite is run.",
        ),
    ] = None,
    load: Annotated[
        Path | None, _output(help="Show the comparison that --save wrote, and run nothing.")
    ] = None,
    conformance: Annotated[
        bool,
        Option(
            "--conformance",
            help="Rank nothing, and test the one --backend on hard problems with known answers.",
        ),
    ] = False,
) -> Outcome:
    """Which solver is fastest on my problems, and can its answers be trusted?

    Ranks solvers by their time to a certified accuracy, and counts the times that one reports a wrong
    answer as right. It takes data files, or general quadratic programs (QPs).
    """
    from marginqp.qp.read import holds_qp, qp_files
    from marginqp.studies.comparison.result import Comparison

    backends = grid.backend or []
    if conformance:
        if len(backends) != 1:
            raise mq.InputError("--conformance tests one backend. Name it with --backend.")
        tol = min(numbers("--accuracy", grid.accuracy) or [1e-6])
        tested = mq.conformance(
            backends[0], tol, 10 if running.time_limit is None else running.time_limit, running.memory_limit
        )
        return Outcome(tested, tested.passed)
    if sum(map(bool, (files, grid.suite, load))) > 1:
        raise mq.InputError("Give data files, --suite or --load, and only one of them.")
    if not files and any(reading.given().values()):
        raise mq.InputError("The options for reading apply to data files. Name one.")
    code = [
        Path(name.rpartition(":")[0])
        for name in split_names(backends) + split_names(grid.formulation)
        if ":" in name
    ]
    qps = [file for path in files or () if holds_qp(path) for file in qp_files(path)]
    if qps and not all(map(holds_qp, files or ())):
        other = next(path for path in files or () if not holds_qp(path))
        raise mq.InputError(f"{other} is not a QP's file or folder. Compare data sets and QPs apart.")
    if qps and (grid.formulations(model) is not None or any(reading.given().values())):
        raise mq.InputError(
            "A QP is a whole problem. Drop the options for formulations and for reading data."
        )
    writers = output.writers([path for path in (*(qps or files or ()), *code, load, running.save) if path])
    if load:
        result = Comparison.load(load)
    elif qps:
        result = _compared(grid, running, qps, None)
    else:
        formulations = grid.formulations(model)
        kind = common_kind(formulations or ())
        datasets = {str(file): reading.read(file, kind) for file in files or ()}
        result = _compared(grid, running, formulations, datasets or grid.suite)
    for write, path in writers:
        write(result, path=path)
        note(f"saved {path}")
    return Outcome(result, result.passed)


def _compared(grid: GridOptions, running: RunOptions, problems: Any, datasets: Any) -> "Comparison":
    chosen: dict[str, Any] = {
        "accuracies": numbers("--accuracy", grid.accuracy),
        "modes": split_names(grid.mode),
    }
    try:
        return mq.compare(
            problems,
            datasets,
            grid.backend or None,
            "auto" if running.time_limit is None else running.time_limit,
            running.scheduler,
            **{name: value for name, value in chosen.items() if value},
            question=grid.question,
            repeats=grid.repeats,
            memory_limit=running.memory_limit,
            threads=running.threads,
            workers=running.workers,
            seed=grid.seed,
            save=running.save,
        )
    except BaseException as error:
        for where_saved in getattr(error, "__notes__", ()):
            note(where_saved)
        raise
