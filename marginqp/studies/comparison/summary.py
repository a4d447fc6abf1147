"""What a comparison shows, in sentences and tables: the same in a terminal and in the report."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean, median
from typing import Any

from marginqp.core.tables import Table
from marginqp.studies.comparison import ranking
from marginqp.studies.comparison.journal import RunRecord
from marginqp.studies.comparison.ranking import Standing, Timing, duration, grouped, scientific
from marginqp.studies.comparison.rows import AS_SHIPPED, SAME_MATRICES, Ending, Row

#: Single timings that differ by less than this factor may be in either order.
_NOISE = 1.15
#: With no time limit, an unsolved problem counts as this many times the slowest run.
_UNSOLVED_FACTOR = 10
#: The table of settings lists this many of a solver's, the commonest first.
_MOST_SETTINGS = 3
BEST = "1 (best)"


class Summary:
    def __init__(self, record: RunRecord, rows: list[Row]) -> None:
        self.record, self.grid, self.rows = record, record.grid, rows
        self.accuracies: list[float] = self.grid["accuracies"]
        #: The index of the accuracy that decides the order.
        self.middle = len(self.accuracies) // 2
        self.gap = scientific(self.accuracies[self.middle])
        slowest = max((row.seconds for row in rows), default=0.0)
        #: The seconds charged for a problem that was not solved.
        self.penalty: float = self.grid["time_limit"] or _UNSOLVED_FACTOR * slowest
        self.models = ranking.models_of(rows, self.grid["parameters"])
        self.by_accuracy = [ranking.timings(rows, accuracy, self.models) for accuracy in self.accuracies]
        self.ranking = ranking.standings(rows, self.by_accuracy, self.penalty)
        took = {row.backend for row in rows if row.ended != Ending.DECLINED}
        best = {each.backend: each for each in reversed(self.ranking) if each.backend in took}
        #: Each backend that took a problem, in its better mode.
        self.best_modes = [each for each in self.ranking if best.get(each.backend) is each]
        self.times = {s.backend: self.by_accuracy[self.middle][s.backend, s.mode] for s in self.best_modes}
        self.on_matrices = self.grid["question"] == SAME_MATRICES
        self.problems = list(dict.fromkeys(problem for each in self.times.values() for problem in each))
        by_problem = grouped(rows, lambda row: row.problem).items()
        self.unsolved = [p for p, runs in by_problem if not any(map(_passed, runs))]

    def verdict(self) -> str:
        text = self._first_and_second()
        if not self.best_modes:
            return text
        without = ("infeasible", "unbounded", "not_separable")
        if no_optimum := list(dict.fromkeys(row.problem for row in self.rows if row.status in without)):
            text += (
                f" Problems that have no optimum: {len(no_optimum)}, such as {_named(no_optimum[0])}. "
                "To solve one is to say so."
            )
        winner = self.best_modes[0].backend
        solved = [timing.row for timing in self.times[winner].values() if math.isfinite(timing.seconds)]
        if uncertified := sum(row.graded_by == "residuals" for row in solved):
            text += f" Not certified, but passed on small residuals: {uncertified} of {winner}'s answers."
        return text

    def _first_and_second(self) -> str:
        k = self.middle
        if not self.best_modes or not self.best_modes[0].success[k]:
            return f"No solver reached a gap of {self.gap} on any problem."
        first, *others = self.best_modes
        mean = duration(first.seconds[k])
        question = "On the same matrices" if self.on_matrices else "End to end"
        text = f"{question}, {first.backend} {'comes first' if others else 'ran alone'}: it solved "
        text += f"{_count(first, k)} to a gap of {self.gap}, in a mean time of {mean}."
        if not others or not (second := others[0]).success[k]:
            return text + (" No other solved any." if others else "")
        # Over what both solved, since the charge for an unsolved problem would swell the lead.
        by_first, by_second = (self._solved_in(each.backend) for each in (first, second))
        ratios = [by_second[problem] / by_first[problem] for problem in by_first if problem in by_second]
        text += f" Next is {second.backend}, which solved {_count(second, k)}"
        if not ratios:
            return f"{text}."
        ratio = geometric_mean(ratios)
        overlap = second.spread[0] <= first.spread[1]
        close = overlap if self.grid["repeats"] > 1 else 1 / _NOISE < ratio < _NOISE
        doubt = ": too close to call" if close and second.success[k] == first.success[k] else ""
        return f"{text} and typically took {ratio:.3g} times as long on a problem that both solved{doubt}."

    def ranking_table(self) -> Table:
        k, shipped = self.middle, {each.backend: each for each in self.ranking if each.mode == AS_SHIPPED}
        quickest = Counter(map(self.quickest, self.problems))
        claims = {(row.backend, row.problem) for row in self.rows if row.false_claim}
        best_modes, repeated = self.best_modes, self.grid["repeats"] > 1
        columns: dict[str, list[Any]] = {
            "": [BEST if place == 1 and s.success[k] else place for place, s in enumerate(best_modes, 1)],
            "solver": [s.backend + ("*" if s.different_problem else "") for s in best_modes],
            "solved": [_count(s, k) for s in best_modes],
            "mean time": [duration(s.seconds[k]) if s.success[k] else None for s in best_modes],
            "spread": [
                " to ".join(map(duration, s.spread)) if repeated and s.success[k] else None
                for s in best_modes
            ],
            "quickest on": [quickest[s.backend] for s in best_modes],
            AS_SHIPPED: [self._cell(shipped.get(s.backend), k) for s in best_modes],
            "false claims": [sum(name == s.backend for name, _ in claims) for s in best_modes],
        }
        columns = {name: cells for name, cells in columns.items() if set(cells) != {None}}
        notes = [
            f"Solved means that the answer meets the constraints, and that its gap (the objective's relative "
            f"error) is {self.gap} or less.",
            "The order is by the number of problems solved, and then by the mean time. That is a geometric "
            f"mean, shifted by {duration(ranking.SHIFT)} so that tiny times do not decide it. "
            f"An unsolved problem counts as {duration(self.penalty)}.",
        ]
        if len(self.ranking) > len({each.backend for each in self.ranking}):
            notes.append(
                "A solver runs 'as shipped' (at its default settings) and 'driven' (with tolerances set to "
                "reach the gap). It is ranked on the better of the two."
            )
        elif shipped:
            notes.append("'As shipped' means at the solver's default settings.")
        if claims:
            notes.append("A false claim is a status, such as 'optimal', that a certified answer refutes.")
        others = {s.backend: s.different_problem for s in best_modes if s.different_problem}
        notes += [f"* {name} solves a different problem: it {how}." for name, how in others.items()]
        lines = list(zip(*columns.values(), strict=True))
        return Table(f"Ranking at a gap of {self.gap}", list(columns), lines, notes)

    def quickest(self, problem: tuple[str, str]) -> str | None:
        seconds, name = min((t[problem].seconds, name) for name, t in self.times.items() if problem in t)
        return name if math.isfinite(seconds) else None

    def accuracy_table(self) -> Table:
        ks = range(len(self.accuracies))
        lines = [[s.backend, s.mode, *(self._cell(s, k) for k in ks), s.stopped] for s in self.ranking]
        columns = ["solver", "mode", *(f"gap {scientific(gap)}" for gap in self.accuracies), "cut short"]
        notes = ["Cut short counts the problems on which a run hit a limit, crashed or raised an error."]
        any_stopped = any(each.stopped for each in self.ranking)
        return Table(
            "Problems solved and mean time, at each gap", columns, lines, notes if any_stopped else []
        )

    def formulation_table(self) -> Table:
        by_name = {}
        for name, rows in grouped(self.rows, lambda row: row.formulation).items():
            times = ranking.timings(rows, self.accuracies[self.middle], {})
            ranked = ranking.standings(rows, [times], self.penalty)
            by_name[name] = {each.backend: each for each in reversed(ranked) if each.declined < each.problems}
        lines = [[name, *(self._cell(one.get(name), 0) for one in by_name.values())] for name in self.times]
        title = f"Problems solved to {self.gap} and mean time, by formulation"
        return Table(title, ["solver", *by_name], lines if len(by_name) > 1 else [])

    def problem_table(self) -> Table:
        several, lines = len({model for _, model in self.problems}) > 1, []
        for problem in self.problems:
            found = [each.get(problem) for each in self.times.values()]
            solved = [t.row for t in found if t and t.row.status == "optimal" and math.isfinite(t.seconds)]
            best = min(solved, key=lambda row: (row.graded_by == "residuals", row.accuracy), default=None)
            optimum = f"{best.objective:.8g}{_mark(best)}" if best and best.objective is not None else None
            lines.append([", ".join(problem if several else problem[:1]), *map(_time, found), optimum])
        note = "The quickest is in bold. ~ marks a grade by residuals, which is no certificate."
        return Table(f"Time to {self.gap}, by problem", ["problem", *self.times, "optimum"], lines, [note])

    def settings_table(self) -> Table:
        lines = []
        for (backend, mode), each in self.by_accuracy[self.middle].items():
            runs = [timing.row for timing in each.values() if timing.row.settings]
            # Where its defaults were kept, a driven solver has the settings of the line before.
            if own := [row for row in runs if row.tuned] or runs:
                counts = Counter(row.settings for row in own).most_common(_MOST_SETTINGS)
                usual = counts[0][0]
                if counts[0][1] < len(runs):
                    usual = "; ".join(
                        f"{used} (on {count} of {len(each)} problems)" for used, count in counts
                    )
                parts = [r.compile_seconds or 0 for r in runs], [r.solve_seconds or 0 for r in runs]
                added = f"{max(row.added_mib or 0 for row in runs):,.0f} MiB"
                lines.append([backend, mode, usual, *(duration(median(p)) for p in parts), added])
        note = "The usual settings; each row of the results has its own. Times are medians, memory the most."
        return Table("", ["solver", "mode", "settings", "modelling", "solving", "memory"], lines, [note])

    def claim_counts(self) -> Table:
        """Problems on which each solver made each kind of false claim."""
        kinds = ["optimal", "infeasible", "unbounded"]
        kinds += sorted({row.claimed_status for row in self.rows if row.false_claim} - set(kinds))
        lines = [
            [*solver, len({row.problem for row in rows if row.ended != Ending.DECLINED})]
            + [len({r.problem for r in rows if r.false_claim and r.claimed_status == kind}) for kind in kinds]
            for solver, rows in grouped(self.rows, lambda row: row.solver).items()
            if any(row.false_claim for row in rows)
        ]
        columns = ["solver", "mode", "problems tried", *(f"wrongly '{kind}'" for kind in kinds)]
        return Table("False claims", columns, lines)

    def claims_table(self, most: int) -> Table:
        return _listing("Evidence of false claims", [r for r in self.rows if r.false_claim], "evidence", most)

    def stopped_table(self, most: int) -> Table:
        rows = [row for row in self.rows if ranking.was_stopped(row)]
        late = "It stopped at the time limit."
        rows = [replace(r, message=late) if r.attempts and r.ended == Ending.TIME_LIMIT else r for r in rows]
        return _listing("Runs that were cut short", rows, "message", most)

    def limits(self) -> Iterator[str]:
        grid, rows, hosts = self.grid, self.rows, {row.host for row in self.rows} - {""}
        if len(rows) < grid["runs"]:
            yield f"Only {len(rows)} of {grid['runs']} runs have been made."
        if self.on_matrices:
            yield "Every solver got the same matrices. The time to build them is not ranked."
        else:
            yield "Times include building the problem, so they do not compare the solvers on equal matrices."
        if self.models:
            yield "Outside solvers pay for CVXPY's compilation. marginqp's own, LIBSVM and LIBLINEAR skip it."
            yield "Equivalent formulations count as one problem, and each solver is ranked on its best one."
        if self.record.version == 1:
            yield "In this run of an older release, 'as shipped' has the defaults that CVXPY sets."
        elif len(self.ranking) > len({row.backend for row in rows}):
            yield "A driven solver may be tried at several settings. Only the one that is reported is timed."
        limit = f"{grid['time_limit']:g} s" if grid["time_limit"] else "none"
        yield "Times leave out loading the solver and checking its answer."
        yield f"Time limit for each run: {limit}. Threads: {grid['threads']}."
        once = "Each time is from one run, so its spread is unknown. Ask for more repeats."
        yield once if grid["repeats"] == 1 else f"Each time is the median of {grid['repeats']} runs."
        if len({row.worker for row in rows} - {""}) > len(hosts):
            yield "Several runs were made at a time, and may have slowed each other."
        if len(hosts) > 1:
            yield "The runs were made on several hosts, whose speeds may differ."
        if uncertified := {
            row.problem for row in rows if row.graded_by == "residuals" and row.status == "optimal"
        }:
            yield (
                f"On {len(uncertified)} of the problems, an answer passed on small residuals alone, which "
                "prove nothing about its objective."
            )
        if self.unsolved:
            yield f"Problems that no solver solved: {len(self.unsolved)}, such as {_named(self.unsolved[0])}."
        if idle := sorted({row.backend for row in rows} - set(self.times)):
            yield f"These solvers declined every problem: {', '.join(idle)}."

    def _solved_in(self, backend: str) -> dict[tuple[str, str], float]:
        """The seconds for each problem that it solved."""
        return {problem: t.seconds for problem, t in self.times[backend].items() if math.isfinite(t.seconds)}

    def _cell(self, standing: Standing | None, k: int) -> str | None:
        if standing is None:
            return None
        solved = _count(standing, k)
        return f"{solved}, {duration(standing.seconds[k])}" if standing.success[k] else solved


def _count(standing: Standing, k: int) -> str:
    """How many problems it solved to the accuracy of index k."""
    return f"{round(standing.success[k] * standing.problems)} of {standing.problems}"


def _passed(row: Row) -> bool:
    """The witness that a QP has no optimum is the reference's, and passes only a solver that said so."""
    return row.status not in ("failed", "inaccurate") and (row.graded_by != "kkt" or row.accuracy < math.inf)


def _named(problem: tuple[str, str]) -> str:
    return ", ".join(problem).removesuffix(", QP")


def _mark(row: Row) -> str:
    return " ~" if row.graded_by == "residuals" else ""


def _time(timing: Timing | None) -> str | None:
    if timing is None:
        return None
    if math.isinf(timing.seconds):
        row = timing.row
        missed = "false claim" if row.false_claim else "gap not reached"
        return missed if row.ended == Ending.FINISHED else row.ended.replace("_", " ")
    spread = (timing.slowest - timing.fastest) / 2 / timing.seconds
    plus_or_minus = f" ±{spread:.0%}" if 0 < spread < math.inf else ""
    return duration(timing.seconds) + plus_or_minus + _mark(timing.row)


def _listing(title: str, rows: Sequence[Row], column: str, most: int) -> Table:
    """One line for each backend and problem, without the audit's list of residuals, which the row keeps."""
    firsts = [same[0] for same in grouped(rows, lambda row: (row.backend, row.problem)).values()]
    texts = (getattr(row, column).partition(" Not certified:")[0] for row in firsts[:most])
    lines = [[r.row, *r.solver, _named(r.problem), text] for r, text in zip(firsts, texts, strict=False)]
    notes = [f"And {len(firsts) - most} more. See to_frame(), or --csv."] if len(firsts) > most else []
    return Table(title, ["row", "solver", "mode", "problem", column], lines, notes)
