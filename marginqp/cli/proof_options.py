"""The options of `solve` that ask for a proof or a worked table."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.terminal import note
from marginqp.core.tables import Tabular

if TYPE_CHECKING:
    from marginqp.results.solution import Solution

_PANEL = "Proof"


@dataclass(frozen=True)
class ProofOptions:
    prove: Annotated[
        bool,
        Option(
            "--prove",
            help="Prove the optimum in exact arithmetic, with fractions in place of floating point.",
            rich_help_panel=_PANEL,
        ),
    ] = False
    save_proof: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Prove, and save the proof as a .json file for recheck.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    worked: Annotated[
        bool,
        Option(
            "--worked",
            help="Show each point's margin, slack and multiplier, as in a worked exercise. For small data.",
            rich_help_panel=_PANEL,
        ),
    ] = False
    save_worked: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Save the worked table as Markdown (.md) or LaTeX (.tex).",
            rich_help_panel=_PANEL,
        ),
    ] = None
    as_decimals: Annotated[
        bool | None,
        Option(
            "--as-decimals/--as-float64",
            help="Read 0.1 as 1/10 in proofs and tables, or as the nearest floating-point number.",
            show_default="decimals, if no number has over 12 digits",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        """Refuse a wrong name before the solve, which may be long."""
        if self.save_proof and self.save_proof.suffix.lower() != ".json":
            raise mq.InputError(f"--save-proof writes JSON, not {self.save_proof}. End the name in .json.")
        if self.as_decimals is not None and not (
            self.prove or self.save_proof or self.worked or self.save_worked
        ):
            raise mq.InputError(
                "--as-decimals and --as-float64 are about proofs and tables. Add --prove or --worked."
            )
        if self.save_worked:
            from marginqp.reports.worked import checked_suffix

            checked_suffix(self.save_worked)

    def extras(self, solution: "Solution") -> list[tuple[str, Tabular]]:
        from marginqp.data.reading.source import refuse_overwrite

        for target in filter(None, (self.save_proof, self.save_worked)):
            refuse_overwrite(target, *([solution.data.source.path] if solution.data.source else []))
        proof = mq.prove(solution, decimal=self.as_decimals) if self.prove or self.save_proof else None
        worked = mq.worked(solution, decimal=self.as_decimals) if self.worked or self.save_worked else None
        for result, path in ((proof, self.save_proof), (worked, self.save_worked)):
            if result and path:
                result.save(path)
                note(f"saved {path}")
        return [(name, result) for name, result in (("proof", proof), ("worked", worked)) if result]
