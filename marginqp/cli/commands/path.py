from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import OptionalDataFile, ReadOptions
from marginqp.cli.model_options import (
    BackendName,
    FormulationName,
    ModelOptions,
    Penalties,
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
    C: Penalties = None,
    low: Annotated[float, Option(help="The least C, unless -C lists them.")] = 1e-3,
    high: Annotated[float, Option(help="The largest C.")] = 1e3,
    points: Annotated[int, Option(help="How many values of C, evenly spaced in the logarithm.")] = 13,
    cv: Annotated[int, Option(help="Folds of cross-validation; 0 for none.")] = 5,
    backend: BackendName = "auto",
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
    plot: PlotFile = None,
) -> Outcome:
    """Solve along a grid of C, certify each point, and name the best C."""
    from marginqp.data.reading.source import refuse_overwrite
    from marginqp.regularization import grid

    if "C" in model.parameters():
        raise mq.InputError("A path varies C. List its values with -C, or give --low and --high.")
    problem, values = model.formulation(formulation), numbers("-C", C) or grid(low, high, points)
    if plot:
        refuse_overwrite(plot, file)
    result = mq.path(
        problem, reading.read(file), values, cv=cv, backend=backend, tol=tol, time_limit=time_limit
    )
    result.tables()  # cross-validates now, while progress can be shown
    if plot:
        save_plot(mq.plots.path, result, plot)
    return Outcome(result, result.passed)
