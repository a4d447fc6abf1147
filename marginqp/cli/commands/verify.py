from typing import Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.model_options import ModelOptions
from marginqp.cli.runner import Outcome


def command(
    targets: Annotated[
        list[str],
        Argument(
            metavar="[FILE.py] [FIRST [SECOND]]",
            help="A file, to test each NAME against NAME_dual; or the formulations to compare.",
        ),
    ],
    model: ModelOptions,
    objective: Annotated[
        str | None, Option(metavar="NAME", help="A function in the file: SECOND's optimum from FIRST's.")
    ] = None,
    seed: Annotated[int, Option(help="For the instances.")] = 0,
    instances: Annotated[int, Option(help="The least number of instances for each pair.")] = 120,
) -> Outcome:
    """Test that two formulations are the same problem. Sweep a parameter with -p C=0.1,1,10."""
    from marginqp.verification.files import verify_file

    file, names = (targets[0], targets[1:]) if targets[0].endswith(".py") else (None, targets)
    grid = _grid(model)
    result = verify_file(file, *names, objective=objective, grid=grid, seed=seed, instances=instances)
    return Outcome(result, result.passed)


def _grid(model: ModelOptions) -> dict[str, Any]:
    """The values of each --param, which may be several, with the kernel and intercept if they were set."""
    grid: dict[str, Any] = {} if model.intercept else {"intercept": False}
    if (kernel := model.the_kernel()) != mq.Linear():
        grid["kernel"] = kernel
    for text in model.param or ():
        name, equals, values = text.partition("=")
        for value in values.split(","):
            for key, parsed in ModelOptions(param=[name + equals + value]).parameters().items():
                grid.setdefault(key, []).append(parsed)
    return grid
