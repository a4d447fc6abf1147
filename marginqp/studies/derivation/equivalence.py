"""Whether two traced declarations are one problem: a primal and its dual, or two of either."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sympy import S

from marginqp.data.kinds import Kind
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import ROWS, Expr, Name, Underivable, Y
from marginqp.studies.derivation.classes import equivalence as classes
from marginqp.studies.derivation.differences import W_NEGATED, differences
from marginqp.studies.derivation.lagrange import dualized, standard_form
from marginqp.studies.derivation.normal_form import completed, intercept_of, merged, same
from marginqp.studies.derivation.notation import WORDS
from marginqp.studies.derivation.simplify import Simplifier
from marginqp.studies.derivation.slacks import with_entropies
from marginqp.studies.derivation.statement import Statement, part_with
from marginqp.studies.derivation.tracing import Trace

#: Each multiplier whose sign is left open doubles the comparisons.
_MOST_MIRRORED = 3


@dataclass(frozen=True)
class _DualSide:
    """A declared dual, or the dual of a declared primal, whose w is then a function of sum alpha y x."""

    statement: Statement
    declared: bool
    #: What a unit of b adds to every score. None if it is not one number.
    b_unit: Expr | None
    #: Whether it rests on no sign that the parameters' ranges leave open.
    certain: bool
    #: Of a derived dual, the weight of each row in w.
    weights: Expr = S.Zero
    #: Differences of two declared multipliers. A square has lost which of the two came first.
    unsigned: tuple[Name, ...] = ()

    @classmethod
    def of(cls, traced: Trace) -> "_DualSide":
        if traced.statement.is_dual:
            return cls(completed(Simplifier(with_entropies(traced.statement)).run()), True, S.One, True)
        duality = dualized(traced)
        b, unit = intercept_of(duality.primal), S.One
        if duality.primal.w is None:
            raise Underivable("it holds no plane")
        pulls = {step.unknown: step.pull for step in duality.stationarity}
        if b in pulls:
            scores = al.total(ROWS, al.combination_in(pulls[duality.primal.w])[0])
            unit = al.ratio(part_with(pulls[b], lambda monomial: monomial in al.split(scores)), scores)
        return cls(completed(duality.dual), False, unit, not duality.assumed, duality.formulas["row weights"])

    def merged(self) -> "_DualSide":
        """With one multiplier of either sign for each pair that enters by its difference."""
        statement, made = merged(self.statement, self.weights)
        return replace(self, statement=statement, unsigned=tuple(made) if self.declared else ())

    def mirrored(self) -> Iterator["_DualSide"]:
        """With each choice of sign for the multipliers whose sign does not decide that of w."""
        statement = self.statement
        free = [
            u
            for u in statement.variables
            if u in self.unsigned
            or (u.over != ROWS and statement.combined_variables and S.Zero not in statement.bounds(u, -1))
        ]
        free = free[:_MOST_MIRRORED]
        yield self
        for count in range(1, len(free) + 1):
            for chosen in itertools.combinations(free, count):
                yield replace(self, statement=completed(statement.changed({u: -u for u in chosen})))

    def variants(self, other: "_DualSide") -> Iterator[Statement]:
        """A declared dual may scale its multipliers, or put the labels in them."""
        yield self.statement
        if self.declared and len(own := self.statement.combined_variables) == 1:
            for signed in (self.statement, self.statement.changed({own[0]: Y * own[0]})):
                for scale in dict.fromkeys([S.One, *_scales(signed, other.statement)]):
                    if al.known_sign(scale) == 1 and (scale != 1 or signed is not self.statement):
                        yield completed(signed.changed({own[0]: scale * own[0]}))


def _scales(one: Statement, other: Statement) -> Iterator[Expr]:
    """The factors on alpha that would make the caps agree, or the linear terms."""
    for own, theirs in zip(one.combined_variables, other.combined_variables, strict=False):
        for cap, wanted in zip(one.bounds(own, 1), other.bounds(theirs, 1), strict=False):
            if wanted != 0:
                yield al.tidy(cap / wanted)
        gain, wanted = (
            al.slope(part_with(s.objective, lambda m: not al.atoms_in(m)), u)
            for s, u in ((one, own), (other, theirs))
        )
        if gain != 0:
            yield al.tidy(wanted / gain)


def compared(right: Trace, given: Trace) -> tuple[bool, list[str]]:
    """Whether they are proved the same, and otherwise what `given` would have to change."""
    if right.statement.is_dual and not given.statement.is_dual:
        right, given = given, right
    if not _same_axes(right, given):
        return False, []
    if right.statement == given.statement:
        return True, []
    primals = []
    if not given.statement.is_dual:
        forms = [standard_form(traced) for traced in (right, given)]
        primals = [form[0] for form in forms]
        if same(*primals):
            return not any(form[2].assumed for form in forms), []
    if right.kind == Kind.MULTICLASS:
        return classes.compared(right, given, primals)
    try:
        one, other = _DualSide.of(right), _DualSide.of(given)
    except Underivable:
        return False, differences(*primals) if primals else []
    agree = _agree(one, other) or _agree_as_primals(one, other, given)
    if not agree:
        pair = one.merged(), other.merged()
        agree = bool(pair[0].unsigned) and any(_agree(each, pair[1]) for each in pair[0].mirrored())
        agree = agree or any(_agree(pair[0], each) for each in pair[1].mirrored())
        # Mistakes are named in the user's multipliers, be they pairs or not.
        one = pair[0] if len(pair[0].statement.variables) == len(other.statement.variables) else one
    if agree:
        if one.b_unit is None or other.b_unit is None:
            return False, []
        if (ratio := al.tidy(other.b_unit / one.b_unit)) != 1:
            return False, ["b is negated" if ratio == -1 else f"b is scaled by {WORDS.of(1 / ratio)}"]
        return one.certain and other.certain, []
    flipped = other.statement.changed({alpha: -alpha for alpha in other.statement.combined_variables})
    if same(one.statement, completed(flipped)):
        # In a declared dual, the same value comes from multipliers of the other sign.
        return False, [] if one.declared and other.declared else [W_NEGATED]
    if primals:
        return False, differences(*primals)
    # The right dual is put in the user's own multipliers, where that leaves less to say.
    mirrors = replace(one, declared=True).mirrored()
    rights = (
        [each for mirror in mirrors for each in mirror.variants(other)] if other.declared else [one.statement]
    )
    return False, min((differences(each, other.statement) for each in rights), key=len)


def _same_axes(one: Trace, other: Trace) -> bool:
    """A function's result brings an axis of its own, and the two must mean the same by each index."""
    first, second = (
        {
            axis: name
            for name in traced.arrays[::-1]
            if name.role == "computed"
            for axis in name.over
            if axis in al.OTHERS
        }
        for traced in (one, other)
    )
    return all(first[axis] == second[axis] for axis in first.keys() & second.keys())


def _agree(one: _DualSide, other: _DualSide) -> bool:
    return any(same(one.statement, variant) for variant in other.variants(one))


def _agree_as_primals(one: _DualSide, other: _DualSide, given: Trace) -> bool:
    """The dual of a dual's primal is the same problem, in the form that we would have given it."""
    with suppress(Underivable):
        if other.declared and len(other.statement.variables) != len(one.statement.variables):
            primal = dualized(given)
            again = _DualSide.of(replace(given, statement=primal.dual))
            return again.certain and not primal.assumed and same(one.statement, again.statement)
    return False
