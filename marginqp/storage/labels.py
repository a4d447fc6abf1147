"""Class labels in JSON, which has no dates, times or decimals. Bytes are saved as text."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from marginqp.core.tables import jsonable

#: datetime comes before date, of which it is a subclass.
_TYPES = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal)}


def stored_labels(classes: NDArray[Any]) -> tuple[Any, str | None]:
    """The labels as JSON values, and the name of their type where that is needed to restore them."""
    if classes.dtype.kind in "mM":
        return classes.astype(str if classes.dtype.kind == "M" else np.int64).tolist(), classes.dtype.name
    labels = [label.decode() if isinstance(label, bytes) else label for label in classes.tolist()]
    for name, kind in _TYPES.items():
        if labels and all(isinstance(label, kind) for label in labels):
            return [TypeAdapter(kind).dump_python(label, mode="json") for label in labels], name
    return jsonable(labels), None


def restored_labels(stored: Sequence[Any], label_type: str | None) -> NDArray[Any]:
    """The inverse of `stored_labels`. Raises ValueError if the labels are not of that type."""
    if label_type is None:
        return np.array(stored)
    if label_type in _TYPES:
        return np.array([TypeAdapter(_TYPES[label_type]).validate_python(label) for label in stored])
    if not re.fullmatch(r"(datetime|timedelta)64\[\d{0,9}([YMWDhms]|[munpfa]s)\]", label_type):
        raise ValueError(f"the labels have the unknown type {label_type!r}")
    try:
        return np.array(stored, dtype=label_type)
    except OverflowError as error:
        raise ValueError(str(error)) from None
