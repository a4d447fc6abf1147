from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions, common_kind
from marginqp.cli.model_options import ModelOptions, Penalties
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
    C: Penalties = None,
    objective: Annotated[
        str | None, Option(metavar="NAME", help="A function in the file: SECOND's optimum from FIRST's.")
    ] = None,
    seed: Annotated[int, Option(help="For the instances.")] = 0,
    instances: Annotated[int, Option(help="The least number of instances for each pair.")] = 120,
    weighted: Annotated[
        bool, Option("--weighted/--unweighted", help="Whether some instances have row weights.")
    ] = True,
    data: Annotated[list[Path] | None, Option(metavar="FILE", help="Try this data too.")] = None,
    maker: Annotated[
        str | None, Option(metavar="NAME", help="A function in the file: a Dataset from a NumPy generator.")
    ] = None,
    width: Annotated[int | None, Option(help="The number of features of every instance.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds for each pair.")] = None,
) -> Outcome:
    """Test that two formulations are the same problem.

    Sweep parameters with -C 0.1,1,10 and -p tau=0,0.5.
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
