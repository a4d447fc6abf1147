from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions, common_kind
from marginqp.cli.model_options import ModelOptions, PricesOfSlack
from marginqp.cli.runner import Outcome


def command(
    targets: Annotated[
        list[str],
        Argument(
            metavar="TARGET",
            help="FILE.py, to test each NAME in it against NAME_dual; FILE.py FIRST SECOND; or one or two "
            "formulations, as built-in names or FILE.py:name.",
        ),
    ],
    model: ModelOptions,
    reading: ReadOptions,
    C: PricesOfSlack = None,
    objective: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="If the two optima differ by design: a function in FILE.py that gives SECOND's optimum "
            "from FIRST's.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="The random seed for the generated data sets.")] = 0,
    instances: Annotated[
        int,
        Option(help="The least number of data sets to generate for each pair. With 0, only --data is tried."),
    ] = 120,
    weighted: Annotated[
        bool, Option("--weighted/--unweighted", help="Whether some generated data sets have row weights.")
    ] = True,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Try this data file too. May be repeated.")
    ] = None,
    maker: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A function in FILE.py that makes the data sets: it takes a NumPy random generator, and "
            "returns a Dataset.",
        ),
    ] = None,
    width: Annotated[
        int | None, Option(help="The number of features of every generated data set. By default it varies.")
    ] = None,
    time_limit: Annotated[
        float | None, Option(help="Seconds for each pair of formulations. No limit by default.")
    ] = None,
) -> Outcome:
    """Is my dual right? Are two formulations the same problem on any data?

    Solves both on many small generated data sets. If they differ, prints the smallest data set that was
    found to show it, and exits with 1. List the parameter values to try, as in -C 0.1,1,10 -p tau=0,0.5.
    """
    from marginqp.studies.verification.files import verify_file

    file, names = (targets[0], targets[1:]) if targets[0].endswith(".py") else (None, targets)
    if not data and any(reading.given().values()):
        raise mq.InputError("The options for reading apply to a data file. Name one with --data.")
    options: dict[str, Any] = {"seed": seed, "instances": instances, "weighted": weighted}
    options |= {"maker": maker, "width": width, "time_limit": time_limit}
    options["data"] = []
    if data:
        kind = _kind(file, names)
        options["data"] = [reading.read(path, kind) for path in data]
    result = verify_file(file, *names, objective=objective, grid=_grid(model, C), **options)
    return Outcome(result, result.passed)


def _kind(file: str | None, names: list[str]) -> str:
    """That of the named formulations, or else of all those in the file."""
    from marginqp.formulations import CATALOGUE, families_in, load_file, lookup

    if file is None:
        return common_kind(map(lookup, names))
    own = families_in(load_file(file))
    known = CATALOGUE | own
    return common_kind([known[name] for name in names if name in known] or own.values())


def _grid(model: ModelOptions, C: list[str] | None) -> dict[str, Any]:
    """The values of each parameter, with the kernel and intercept if they were set."""
    grid: dict[str, Any] = {} if model.intercept else {"intercept": False}
    if (kernel := model.the_kernel()) != mq.Linear():
        grid["kernel"] = kernel
    return grid | model.sweep(C)
