from dataclasses import replace
from typing import Annotated, Any

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import OptionalDataFile, ReadOptions
from marginqp.cli.model_options import (
    BackendName,
    FormulationName,
    ModelOptions,
    PricesOfSlack,
    TimeLimit,
    Tolerance,
    numbers,
)
from marginqp.cli.plot_options import PlotFile, save_plot
from marginqp.cli.runner import Outcome


def command(
    reading: ReadOptions,
    model: ModelOptions,
    file: OptionalDataFile = None,
    formulation: FormulationName = "soft_margin",
    C: PricesOfSlack = None,
    low: Annotated[float, Option(help="The smallest C, unless -C lists the values.")] = 1e-3,
    high: Annotated[float, Option(help="The largest C, unless -C lists the values.")] = 1e3,
    points: Annotated[int, Option(help="How many values of C, evenly spaced in the logarithm.")] = 13,
    cv: Annotated[
        int,
        Option(
            help="Cross-validation splits the rows into this many parts, and scores each with a fit to the "
            "others; 0 for none."
        ),
    ] = 5,
    scoring: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The name of a scikit-learn scorer that picks the best value, such as roc_auc. By "
            "default, the least error wins.",
        ),
    ] = None,
    backend: BackendName = "auto",
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
    plot: PlotFile = None,
) -> Outcome:
    """Which C should I use, and how does the answer change with it?

    Solves and certifies at each value of C, and picks the best by cross-validation. To vary another
    parameter, list its values, as in -p tau=0,0.5.
    """
    from marginqp.data.reading.source import refuse_overwrite
    from marginqp.studies.path import grid

    if "C" in model.parameters():
        raise mq.InputError("A path varies C. List its values with -C, or give --low and --high.")
    lists: dict[str, Any] = {
        name: values
        for name, values in model.sweep(None).items()
        if len(values) > 1 and not any(isinstance(value, str) for value in values)
    }
    if lists and grid(low, high, points).tolist() != grid().tolist():
        raise mq.InputError(
            f"--low, --high and --points are for C, and this path varies {next(iter(lists))}."
        )
    firsts = [f"{name}={values[0]}" for name, values in lists.items()]
    problem = replace(model, param=[*(model.param or ()), *firsts]).formulation(formulation)
    prices = numbers("-C", C) or (None if lists else grid(low, high, points))
    options: dict[str, Any] = {
        "cv": cv,
        "scoring": scoring,
        "backend": backend,
        "tol": tol,
        "time_limit": time_limit,
    }
    if plot:
        refuse_overwrite(plot, file)
    result = mq.path(problem, reading.read(file, problem.kind), prices, **options | lists)
    result.tables()  # cross-validates now, while progress can be shown
    if plot:
        save_plot(mq.plots.path, result, plot)
    return Outcome(result, result.passed)
