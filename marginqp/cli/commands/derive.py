from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions
from marginqp.cli.model_options import ModelOptions
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note


@dataclass(frozen=True)
class ExampleOptions(ReadOptions):
    """Only shapes are taken from the file, and here --weights says whether weights are shown."""

    weights: ClassVar[None] = None  # type: ignore[misc]


def command(
    formulation: Annotated[
        str,
        Argument(
            metavar="NAME", help="A built-in formulation such as soft_margin, or your own as FILE.py:name."
        ),
    ],
    reading: ExampleOptions,
    data: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Needed only if the formulation reads side data (see --extra). Only the shapes are taken "
            "from this file.",
        ),
    ] = None,
    weights: Annotated[
        bool, Option(help="Write each row's weight s_i in the formulas, or leave the weights out.")
    ] = True,
    intercept: Annotated[bool, Option(help="Fit the intercept b, or hold it at 0.")] = True,
    param: Annotated[
        list[str] | None,
        Option(
            "--param",
            "-p",
            metavar="NAME=VALUE",
            help="Set a parameter that changes the form of the problem, such as C=inf. May be repeated.",
        ),
    ] = None,
    save: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Write the derivation as .tex, .md, .txt or .json, or the derived formulation as .py. May "
            "be repeated.",
        ),
    ] = None,
) -> Outcome:
    """What is the dual of this formulation?

    Derives it step by step, from the Lagrangian to the classifier. Given a dual, derives its primal.
    """
    if data is None and any(reading.given().values()):
        raise mq.InputError("The options for reading apply to a data file. Name one with --data.")
    model = ModelOptions(intercept=intercept, param=param)
    given = model.formulation(formulation) if param or not intercept else model.family(formulation)
    example = None if data is None else reading.read(data, given.kind)
    derivation = mq.derive(given, weights=weights, data=example)
    for path in save or ():
        derivation.save(path)
        note(f"saved {path}")
    return Outcome(derivation, True)
