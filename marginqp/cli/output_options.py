"""Options of `solve`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from marginqp.core.tables import Tabular

if TYPE_CHECKING:
    from marginqp.results.solution import Solution


@dataclass(frozen=True)
class OutputOptions:
    def extras(self, solution: "Solution") -> list[tuple[str, Tabular]]:
        return []
