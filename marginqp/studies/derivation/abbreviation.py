"""A letter for the weight of each row in w, where the formula for it is too long to repeat."""

from dataclasses import replace

from sympy import Add, Basic

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import ROWS, Expr, X
from marginqp.studies.derivation.arrangement import Chain
from marginqp.studies.derivation.lagrange import Duality
from marginqp.studies.derivation.notation import TEXT
from marginqp.studies.derivation.page import Block, Line, OrderedSum, Sentence, Step, say
from marginqp.studies.derivation.statement import Namer, is_vector

#: Characters of plain text. The Gram form holds the weights twice, and must fit on a line.
_LONGEST = 40


def abbreviated(steps: list[Step], duality: Duality) -> list[Step]:
    """The letter is defined at the end of the first step that uses it."""
    weights = duality.formulas["row weights"]
    many = al.CLASS in al.axes(weights)
    if weights == 0 or (len(TEXT.of(weights)) <= _LONGEST and not (many and weights.is_Add)):
        return steps
    namer = Namer(name.name for name in duality.primal.names | set(duality.multipliers))
    letter = namer.new("beta gamma", al.TABLE) if many else namer.new("c g", ROWS)

    def combination(part: Expr) -> Expr | None:
        if al.axes(part) == al.CLASS and (factor := al.ratio(part, al.total(ROWS, weights))) is not None:
            return None if al.axes(factor) else factor * al.RowSum(letter)
        if not is_vector(part) or al.atoms_in(part):
            return None
        own, rest = al.combination_in(part)
        factor = al.ratio(own, weights)
        return None if factor is None or al.axes(factor) else factor * al.RowSum(letter * X) + rest

    def shorter(e: Expr) -> Expr:
        if not isinstance(e, Basic):
            return e
        holds = any(combination(part) is not None for part in al.parts_of(e) if part.is_Add)
        return al.rebuilt(e, combination) if holds else e.xreplace({weights: letter})

    def block(given: Block) -> Block:
        if isinstance(given, Sentence):
            return replace(given, parts=tuple(map(shorter, given.parts)))
        return [replace(line, formula=formula(line.formula)) for line in given]

    def formula(given: OrderedSum | Chain) -> OrderedSum | Chain:
        if isinstance(given, OrderedSum):
            return replace(given, terms=[shorter(term) for term in given.terms])
        return Chain(tuple(map(shorter, given.items)))

    changed = [replace(step, blocks=[block(each) for each in step.blocks]) for step in steps[2:]]
    if (first := next((k for k, step in enumerate(changed) if step != steps[2 + k]), None)) is None:
        return steps
    terms = sorted(Add.make_args(weights), key=lambda term: len(TEXT.of(term)))
    formula_of_letter = Chain((letter, "=", weights)) if many else OrderedSum(terms)
    definition: list[Block] = [
        say("Here" if many else "Here {} stands for", letter),
        [Line(None, formula_of_letter)],
    ]
    changed[first] = replace(changed[first], blocks=[*changed[first].blocks, *definition])
    return [*steps[:2], *changed]
