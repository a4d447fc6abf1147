"""The options that say which problem to solve, and how."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import marginqp as mq

if TYPE_CHECKING:
    from marginqp.core.kernels import Kernel
    from marginqp.modeling.formulation import Family, Formulation

_PANEL = "Problem"


@dataclass(frozen=True)
class ModelOptions:
    kernel: Annotated[str, Option(help="linear, poly, rbf or precomputed.", rich_help_panel=_PANEL)] = (
        "linear"
    )
    gamma: Annotated[
        str | None, Option(help="For rbf and poly: a number, scale or auto.", rich_help_panel=_PANEL)
    ] = None
    degree: Annotated[int | None, Option(help="For poly; 3 by default.", rich_help_panel=_PANEL)] = None
    coef0: Annotated[float | None, Option(help="For poly; 1 by default.", rich_help_panel=_PANEL)] = None
    intercept: Annotated[bool, Option(help="Fit b, or hold it at 0.", rich_help_panel=_PANEL)] = True
    param: Annotated[
        list[str] | None,
        Option(
            "--param", "-p", metavar="NAME=VALUE", help="A formulation's parameter.", rich_help_panel=_PANEL
        ),
    ] = None

    def the_kernel(self) -> "Kernel":
        from marginqp.core.kernels import named_kernel

        given = {"gamma": self.gamma and _value(self.gamma), "degree": self.degree, "coef0": self.coef0}
        return named_kernel(
            self.kernel, **{name: value for name, value in given.items() if value is not None}
        )

    def parameters(self) -> dict[str, Any]:
        pairs = [text.partition("=") for text in self.param or ()]
        if wrong := [name for name, equals, _ in pairs if not equals]:
            raise mq.InputError(f"--param takes NAME=VALUE, not {wrong[0]!r}.")
        return {name.strip(): _value(value) for name, _, value in pairs}

    def family(self, name: str) -> "Family":
        from marginqp.formulations import lookup

        return lookup(name)

    def formulation(self, name: str, C: float | None = None) -> "Formulation":
        common: dict[str, Any] = {"kernel": self.the_kernel(), "intercept": self.intercept}
        common |= {} if C is None else {"C": C}
        return self.family(name)(**common | self.parameters())


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


FormulationName = Annotated[
    str, Option("--formulation", "-f", help="A built-in name, or FILE.py:name.", rich_help_panel=_PANEL)
]
Penalty = Annotated[
    float | None, Option("-C", "--C", help="The price of slack; 1 by default.", rich_help_panel=_PANEL)
]
BackendName = Annotated[str, Option("--backend", "-b", help="auto, one of ours, or a CVXPY solver.")]
Tolerance = Annotated[float, Option(help="The relative duality gap to certify.")]
TimeLimit = Annotated[float | None, Option(help="Seconds for each solve.")]
