"""Verify the pairs of a user's file, or of the catalogue."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marginqp.core.errors import InputError
from marginqp.formulations import CATALOGUE, families_in, load_file, lookup
from marginqp.studies.verification.parameters import parameter_names
from marginqp.studies.verification.result import Verifications
from marginqp.studies.verification.verify import verify


def verify_file(
    file: str | Path | None,
    /,
    *names: str,
    objective: str | None = None,
    maker: str | None = None,
    grid: Mapping[str, Any] | None = None,
    **options: Any,
) -> Verifications:
    """`verify` for each pair of a Python file: every NAME with its NAME_dual, or its only two formulations.

    Parameters
    ----------
    file
        With None, the names are the catalogue's.
    names
        Two formulations to compare instead, or one to compare with its dual. A name may also be that of a
        function in the file that returns a formulation.
    objective, maker
        The names of functions in the file, to be `verify`'s `objective` and `maker`.
    grid, options
        As for `verify`. Each pair takes the parameters that it has.
    """
    module = None if file is None else load_file(file)
    members: Mapping[str, Any] = {} if module is None else vars(module)
    families = {} if module is None else families_in(module)
    if len(names) > 2:
        raise InputError(f"verify compares two formulations, and {len(names)} were named.")
    for role, name in (("objective", objective), ("maker", maker)):
        if name is not None and name not in members:
            raise InputError(f"There is no function {name!r} for the {role}. Define it in the file.")
        options[role] = members.get(name or "")

    def find(name: str) -> Any:
        if module is not None and name not in members and name not in CATALOGUE and ":" not in name:
            raise InputError(f"{file} has no {name!r}. Its formulations are {', '.join(families) or 'none'}.")
        return members[name] if name in members else lookup(name)

    if len(names) == 1:
        names = names[0], f"{names[0]}_dual"
    chosen = [names] if names else _pairs(file, families)
    pairs = [(find(first), find(second)) for first, second in chosen]
    taken = [{*parameter_names(a), *parameter_names(b)} for a, b in pairs]
    results = []
    for pair, own in zip(pairs, taken, strict=True):
        of_other_pairs = set().union(*taken) - own
        values = {name: value for name, value in (grid or {}).items() if name not in of_other_pairs}
        results.append(verify(*pair, **options | values))
    return Verifications(results)


def _pairs(file: Any, families: Mapping[str, Any]) -> list[tuple[str, ...]]:
    own = [name for name, family in families.items() if family not in CATALOGUE.values()]
    stems = dict.fromkeys(name.removesuffix("_dual") for name in own)
    known = {*families, *CATALOGUE}
    pairs: list[tuple[str, ...]] = [(s, f"{s}_dual") for s in stems if {s, f"{s}_dual"} <= known]
    unpaired = [name for name in own if not any(name in pair for pair in pairs)]
    if not pairs and 2 in (len(own), len(families)):
        return [tuple(own if len(own) == 2 else families)]
    if not own:
        raise InputError(f"{file} has no formulation. Put @mq.formulation above each function's def.")
    # A dual under another name must not go unchecked behind a pass.
    if not pairs or any("dual" in name for name in unpaired):
        raise InputError(
            f"In {file}, nothing pairs with {', '.join(unpaired)}. Call a dual NAME_dual, or name the two to "
            f"compare: marginqp verify {file} FIRST SECOND."
        )
    return pairs
