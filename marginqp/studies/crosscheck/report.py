"""The report of a cross-check."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from marginqp.core.spelling import for_caller
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import counted
from marginqp.results.solution import Solution, Status

_REASONS = {
    "n/a": "the solver cannot take that problem or time limit",
    "skipped": "two outside solvers had already confirmed it",
    "too large": "too much data for that solver by default, or for the memory",
    "no time": "the outside solvers' two minutes were used up (name the backends to run them all)",
}
_GAP_KEY = "Under a backend is its relative gap: the most that its answer can be from the optimum."
_WITNESS_KEY = "'witness' means that the backend proved that there is no optimum."


@dataclass(frozen=True, eq=False)
class Cell:
    """One formulation on one backend."""

    formulation: Any
    backend: str
    #: Whether the solver was given the CVXPY declaration, and not the form that was read from it.
    declared: bool
    solution: Solution | None = None
    #: Why there is no solution.
    left_out: str = ""

    @property
    def certified(self) -> bool:
        return self.solution is not None and self.solution.status.certified

    @property
    def text(self) -> str:
        if self.solution is None:
            return self.left_out
        if self.solution.status == Status.OPTIMAL:
            return f"{self.solution.certificate.gap:.0e}"
        if self.certified:
            return "witness"
        return "too slow" if self.solution.timed_out else self.solution.status.value


@dataclass(frozen=True)
class Identity:
    """A relation between certified answers."""

    statement: str
    residual: float
    tolerance: float
    #: False if its two sides are the same numeric problem solved by us, which shows nothing.
    independent: bool = True
    #: The formulations that it ties together.
    between: tuple[str, ...] = ()

    @property
    def holds(self) -> bool:
        return bool(self.residual <= self.tolerance)

    @property
    def text(self) -> str:
        return "FAILS" if not self.holds else "holds" if self.independent else "no independent evidence"


@dataclass(frozen=True, repr=False)
class CrossCheck(Tabular):
    """What `crosscheck` and `check` return. Print it for the report, and test `passed`.

    Attributes
    ----------
    formulations
        Those that were solved.
    cells
        One for each formulation on each backend, with its `formulation`, `backend` and `solution`. Where the
        solution is None, `left_out` says why.
    identities
        The relations that must hold between the answers. Each has a `statement`, a `residual`, a `tolerance`,
        `holds`, and `independent`, which is false if both sides were one numeric problem.
    omissions
        The formulations that were not attempted, and why, in words.
    """

    formulations: Sequence[Any]
    cells: Sequence[Cell]
    identities: Sequence[Identity]
    omissions: Sequence[str] = ()

    def cells_of(self, formulation: Any) -> list[Cell]:
        """The cells of one of `formulations`."""
        return [cell for cell in self.cells if cell.formulation is formulation]

    @property
    def uncertified(self) -> list[Any]:
        """The formulations that no backend solved with a certificate."""
        return [f for f in self.formulations if not any(cell.certified for cell in self.cells_of(f))]

    @property
    def disagreements(self) -> list[Identity]:
        """The identities that fail."""
        return [identity for identity in self.identities if not identity.holds]

    @property
    def passed(self) -> bool:
        """Whether each formulation has a certified answer, and the answers were compared and agree."""
        unconfirmed = self._no_evidence and self._outside_solver_ran
        return not (self.uncertified or self.disagreements or self._nothing_compared or unconfirmed)

    @property
    def _outside_solver_ran(self) -> bool:
        """If none was named, or size rules them out, the report says so and the certificates stand alone."""
        return any(cell.declared and cell.solution is not None for cell in self.cells)

    @property
    def _no_evidence(self) -> bool:
        """Whether no identity rests on independent solves. One solve alone claims no agreement."""
        return len(self.cells) > 1 and not any(identity.independent for identity in self.identities)

    @property
    def uncompared(self) -> list[Any]:
        """The formulations that no identity ties to another, being the only ones of their group."""
        tied = {
            name for identity in self.identities if len(identity.between) > 1 for name in identity.between
        }
        names = [str(formulation) for formulation in self.formulations]
        return [f for f in self.formulations if str(f) not in tied and names.count(str(f)) == 1]

    @property
    def _without_classifier(self) -> list[Any]:
        """The formulations that have a certified optimum and no classifier."""
        solved = [c for c in self.cells if c.solution is not None and c.solution.status == Status.OPTIMAL]
        shown = [c.formulation for c in solved if c.solution is not None and c.solution.margins is not None]
        return [
            f
            for f in self.formulations
            if any(cell.formulation is f for cell in solved) and not any(each is f for each in shown)
        ]

    @property
    def _nothing_compared(self) -> bool:
        return len(self.uncompared) == len(self.formulations) > 1

    def summary(self) -> str:
        """The verdict, in a sentence or two."""
        if self.disagreements:
            failed, first = len(self.disagreements), self.disagreements[0].statement
            count = f"{failed} of {len(self.identities)} identities failed"
            return f"The formulations disagree: {count}, starting with '{first}'."
        if self.uncertified:
            names = ", ".join(self._name(f) for f in self.uncertified)
            return f"Not shown: no solver converged on {names}. No disagreement was found."
        if self._nothing_compared:
            return "Not shown: these are different kinds of problem, and no identity ties them together."
        held = sum(identity.independent for identity in self.identities)
        solves = counted(sum(cell.certified for cell in self.cells), "solve")
        if self._no_evidence:
            verdict = "Not shown: certified" if self._outside_solver_ran else "Certified"
            return (
                f"{verdict} by {solves} of one numeric problem, which is no evidence that the "
                "forms agree. Check fewer rows, or name an outside solver, as in "
                + for_caller(python="backends=['auto', 'scs'].", command_line="-b auto,scs.")
            )
        blind = ", ".join(map(self._name, self._without_classifier))
        verdict = f"The optima agree, but no classifier was compared for {blind}" if blind else "All held"
        summary = f"{verdict}: {counted(len(self.formulations), 'formulation')} certified by {solves}"
        summary += f", and {held} independent {'identity' if held == 1 else 'identities'}."
        if self.uncompared:
            summary += f" Compared with no other formulation: {', '.join(map(self._name, self.uncompared))}."
        return summary

    def notes(self) -> list[str]:
        """What was left out, and which declarations had fewer than two confirmations."""
        notes = list(self.omissions)
        if any(cell.solution is not None and not cell.certified for cell in self.cells):
            notes.append("A solver that did not converge is no evidence either way.")
        used = {cell.left_out for cell in self.cells}
        notes += [
            f"'{reason}' marks a solve that was left out: {why}."
            for reason, why in _REASONS.items()
            if reason in used
        ]
        for count, how in ((1, "only one solver"), (0, "no solver")):
            short = [
                self._name(f)
                for f in self.formulations
                if sum(c.certified and c.declared for c in self.cells_of(f)) == count
                and f not in self.uncertified
            ]
            if short:
                notes.append(f"The problem as written was confirmed by {how}: {', '.join(short)}.")
        return notes

    def tables(self) -> list[Table]:
        backends = list(dict.fromkeys(cell.backend for cell in self.cells))
        grid = []
        for formulation in self.formulations:
            cells = self.cells_of(formulation)
            best = next((cell.solution for cell in cells if cell.certified), None)
            answer = best and (best.status.value if best.objective is None else best.objective)
            texts = {cell.backend: cell.text for cell in cells}
            grid.append((self._name(formulation), answer, *map(texts.get, backends)))
        kernels = {repr(f.kernel).removesuffix("()") for f in self.formulations}
        title = "Each formulation on each backend"
        title += f", with the kernel {kernels.pop()}" if len(kernels) == 1 and kernels != {"Linear"} else ""
        key = [_GAP_KEY] + [_WITNESS_KEY] * any(cell.text == "witness" for cell in self.cells)
        rows = [(i.statement, f"{i.residual:.0e}", f"{i.tolerance:.0e}", i.text) for i in self.identities]
        return [
            Table(title, ("formulation", "optimum", *backends), grid, key),
            Table(
                "Identities: what must be true if the formulations are one problem" if rows else "",
                ("identity", "relative error", "allowed", "result"),
                rows,
            ),
            Table("", (), [], [*self.notes(), self.summary()]),
        ]

    def _name(self, formulation: Any) -> str:
        shared = len({repr(f.kernel) for f in self.formulations}) == 1
        return str(formulation.replace(kernel=None) if shared else formulation).removesuffix("()")

    def to_dict(self) -> dict[str, Any]:
        def described(cell: Cell) -> dict[str, Any]:
            where = {"formulation": cell.formulation, "backend": cell.backend, "declared": cell.declared}
            if (solution := cell.solution) is None:
                return where | {"status": None, "left_out": cell.left_out}
            names = ("status", "claimed_status", "objective", "seconds", "message")
            return (
                where | {name: getattr(solution, name) for name in names} | {"gap": solution.certificate.gap}
            )

        return jsonable(
            {
                "passed": self.passed,
                "summary": self.summary(),
                "notes": self.notes(),
                "solves": [described(cell) for cell in self.cells],
                "identities": [asdict(identity) | {"holds": identity.holds} for identity in self.identities],
            }
        )

    def __repr__(self) -> str:
        return f"CrossCheck({self.summary()})"
