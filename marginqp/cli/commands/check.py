from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import OptionalDataFile, ReadOptions, common_kind
from marginqp.cli.model_options import (
    FormulationNames,
    ModelOptions,
    PriceOfSlack,
    TimeLimit,
    Tolerance,
    split_names,
)
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note


def command(
    reading: ReadOptions,
    model: ModelOptions,
    file: OptionalDataFile = None,
    formulation: FormulationNames = None,
    C: PriceOfSlack = None,
    backend: Annotated[
        list[str] | None,
        Option(
            "--backend",
            "-b",
            metavar="NAME,...",
            help="The solvers to run, named as for solve. By default auto, and then Clarabel, SCS, OSQP "
            "and HiGHS until two of them have confirmed each formulation.",
        ),
    ] = None,
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
) -> Outcome:
    """Do several formulations and solvers agree on my data?

    Solves each formulation on several backends, and compares the certified answers. Without -f, it takes
    the textbook's: the soft margin with its hinge form and its dual, the hard margin with maximin and its
    dual, and logistic regression with its dual. One built-in formulation for many classes, regression or
    one class is checked against its dual.
    """
    from marginqp.formulations import CATALOGUE

    backends = split_names(backend) or None
    if formulation:
        names = split_names(formulation)
        dual = CATALOGUE.get(names[0].replace("-", "_") + "_dual")
        if len(names) == 1 and dual is not None and dual.kind != "two_class":
            names.append(dual.name)
        problems = [model.formulation(name, C) for name in names]
        if len(problems) == 1:
            note(
                "One formulation is compared only with itself. To test a derivation, add its source with -f."
            )
        report = mq.crosscheck(problems, reading.read(file, common_kind(problems)), backends, tol, time_limit)
    else:
        soft = model.formulation("soft_margin", C)
        problem = soft.parameters["C"], soft.kernel, soft.intercept
        report = mq.check(reading.read(file), *problem, backends, tol, time_limit)
    return Outcome(report, report.passed)
