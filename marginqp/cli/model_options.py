"""The options that say which problem to solve, and how."""

from dataclasses import dataclass
from os.path import isfile
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import marginqp as mq

if TYPE_CHECKING:
    from marginqp.data.kernels import Kernel
    from marginqp.declare.formulation import Family, Formulation

_PANEL = "Problem"


@dataclass(frozen=True)
class ModelOptions:
    kernel: Annotated[
        str,
        Option(
            help="linear is x.z, poly is (gamma x.z + coef0)^degree, and rbf is exp(-gamma |x - z|^2). "
            "With precomputed, the file holds the matrix of kernel values.",
            rich_help_panel=_PANEL,
        ),
    ] = "linear"
    gamma: Annotated[
        str | None,
        Option(
            help="For rbf and poly: a number; or scale, the default, for 1 / (features times the data's "
            "variance); or auto, for 1 / features.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    degree: Annotated[
        int | None, Option(help="The degree of the poly kernel; 3 by default.", rich_help_panel=_PANEL)
    ] = None
    coef0: Annotated[
        float | None, Option(help="The constant in the poly kernel; 1 by default.", rich_help_panel=_PANEL)
    ] = None
    repair_kernel: Annotated[
        bool,
        Option(
            "--repair-kernel",
            help="For precomputed: if the matrix is not positive semidefinite, use the nearest one that is.",
            rich_help_panel=_PANEL,
        ),
    ] = False
    intercept: Annotated[
        bool, Option(help="Fit the intercept b, or hold it at 0.", rich_help_panel=_PANEL)
    ] = True
    param: Annotated[
        list[str] | None,
        Option(
            "--param",
            "-p",
            metavar="NAME=VALUE",
            help="Set a parameter of the formulation, such as nu=0.2. May be repeated. For path, verify "
            "and compare, list values with commas.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def the_kernel(self) -> "Kernel":
        from marginqp.data.kernels import named_kernel

        given = {"gamma": self.gamma and _value(self.gamma), "degree": self.degree, "coef0": self.coef0}
        given["repair"] = self.repair_kernel or None
        return named_kernel(
            self.kernel, **{name: value for name, value in given.items() if value is not None}
        )

    def parameters(self) -> dict[str, Any]:
        return {name: _value(text) for name, text in self._assignments()}

    def sweep(self, C: list[str] | None) -> dict[str, list[Any]]:
        """The values of each parameter, for a command that takes several: -C 0.1,1 -p tau=0,0.5."""
        values: dict[str, list[Any]] = {"C": [*numbers("-C", C)]} if C else {}
        for name, text in self._assignments():
            values.setdefault(name, []).extend(map(_value, text.split(",")))
        return values

    def _assignments(self) -> list[tuple[str, str]]:
        pairs = [text.partition("=") for text in self.param or ()]
        if wrong := [name for name, equals, _ in pairs if not equals]:
            raise mq.InputError(f"--param takes NAME=VALUE, not {wrong[0]!r}.")
        return [(name.strip(), value) for name, _, value in pairs]

    def family(self, name: str) -> "Family":
        from marginqp.formulations import lookup

        return lookup(name)

    def formulation(self, name: str, C: float | None = None) -> "Formulation":
        family, given = self.family(name), self.parameters()
        if C is not None and given.setdefault("C", C) != C:
            raise mq.InputError("-C and -p C= disagree. Give C once.")
        for shared in ("gamma", "degree", "coef0"):
            if (
                self.kernel == "linear"
                and getattr(self, shared) is not None
                and shared in family.signature.parameters
            ):
                raise mq.InputError(
                    f"--{shared} is the kernel's. For {family.name}'s own, use -p {shared}=VALUE."
                )
        common: dict[str, Any] = {"kernel": self.the_kernel(), "intercept": self.intercept}
        return family(**common | given)


def split_names(given: list[str] | None) -> list[str]:
    """-b osqp,scs stands for -b osqp -b scs. A comma in the name of a file that exists is left alone."""
    return [
        name.strip()
        for text in given or ()
        for name in ([text] if isfile(text) or isfile(text.rpartition(":")[0]) else text.split(","))
    ]


def numbers(option: str, given: list[str] | None) -> list[float]:
    try:
        return [float(value) for text in given or () for value in text.split(",")]
    except ValueError:
        shown = ",".join(given or ())
        raise mq.InputError(f"{option} takes numbers, with commas between them, not {shown!r}.") from None


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


FormulationName = Annotated[
    str,
    Option(
        "--formulation",
        "-f",
        metavar="NAME",
        help="The problem to solve: a built-in one such as hard_margin, dual, logistic or svr, or your own "
        "as FILE.py:name. An unknown name lists them all.",
        rich_help_panel=_PANEL,
    ),
]
FormulationNames = Annotated[
    list[str] | None,
    Option(
        "--formulation",
        "-f",
        metavar="NAME,...",
        help="The problems to solve, with commas between them: built-in ones such as soft_margin,dual, or "
        "your own as FILE.py:name.",
        rich_help_panel=_PANEL,
    ),
]
PricesOfSlack = Annotated[
    list[str] | None,
    Option(
        "-C",
        "--C",
        metavar="C,...",
        help="The values of C to try, with commas between them. C is the price of a unit of slack.",
        rich_help_panel=_PANEL,
    ),
]
PriceOfSlack = Annotated[
    float | None,
    Option(
        "-C",
        "--C",
        help="The price of a unit of slack; 1 by default. A larger C fits the training rows more closely.",
        rich_help_panel=_PANEL,
    ),
]
BackendName = Annotated[
    str,
    Option(
        "--backend",
        "-b",
        metavar="NAME",
        help="The solver. auto chooses one. Ours are interior_point, smo, active_set and subgradient. An "
        "installed CVXPY solver, such as clarabel or osqp, also works.",
    ),
]
Tolerance = Annotated[
    float,
    Option(
        help="The accuracy to certify: how far apart the bounds on the optimum may be, relative to the "
        "objective."
    ),
]
TimeLimit = Annotated[float | None, Option(help="The most seconds for each solve.")]
