"""What to write instead, for the errors that a first declaration usually meets in Python or CVXPY."""

import re
from difflib import get_close_matches

from marginqp.core.errors import InputError

#: A part of the error's text, and the remedy.
_REMEDIES = {
    "takes 0 positional arguments": "A declaration takes the model first, as in def my_svm(m, C=1.0).",
    "calling a NumPy function on a CVXPY": "Use CVXPY's function, such as cp.pos(s) for np.maximum(0, s).",
    "Strict inequalities": "Write >= or <=, and cp.pos(s) or cp.maximum in place of Python's max.",
    "must resolve to a scalar": "Add up the rows' losses, as in m.weights @ loss.",
    "chain constraints": "Write 0 <= a <= C as two constraints, a >= 0 and a <= C.",
    "invalid constraint of type <class 'list'>": "Unpack a list with a star, as in [a >= 0, *m.balanced(a)].",
}
_ATTRIBUTES = (
    "X y targets weights extra n d intercept w b scores margins alpha gram_form combination balanced"
)
_NO_ATTRIBUTE = re.compile(r"'(?:Model|Symbols|ManyClasses)' object has no attribute '(\w+)'")


def explained(error: InputError, sparse_X: bool) -> str | None:
    """The message for an exception in a declaration, with its remedy. None if we know of none."""
    text = " ".join(str(error).split())
    if missing := _NO_ATTRIBUTE.search(text):
        known = _ATTRIBUTES.split()
        close = get_close_matches(missing[1].lower(), [name.lower() for name in known], n=1)
        meant = [name for name in known if name.lower() in close]
        remedy = f"Did you mean m.{meant[0]}?" if meant else "help(mq.Model) lists what it has."
        return f"{text.replace(missing[0], f'the model has no m.{missing[1]}')}. {remedy}"
    for part, remedy in _REMEDIES.items():
        if part in text:
            return f"{text}. {remedy}"
    if sparse_X:
        return (
            f"{text}. m.X is sparse for this data, and NumPy's arithmetic may not take it. "
            "Write m.X.toarray() where it is sparse, or keep to products such as m.X @ m.w."
        )
    return None
