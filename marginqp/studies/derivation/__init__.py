"""The dual of a declaration, derived with the data and the parameters as symbols.

In the order of the work:

tracing        runs the declaration on `traced` values, which record their formulas
proxies        replaces the model and NumPy's functions in that run, and `watching` finds what escapes it
arrays         gives side data and other arrays their symbols, and `layouts` their axes
reading        turns the tree into a `Statement`, whose expressions are those of `algebra`
slacks         brings in slacks
lagrange       minimises the Lagrangian, with the `conjugates` of the smooth losses
simplify       tidies the dual
steps, source  write it as text (with `page`, `notation`, `arrangement`) and as Python
check          tests it on numbers
branches       does all that for each of the `cases` of a declaration, and `recovery` adds the classifier

For `verify`, `equivalence` compares two statements by their `normal_form`, and `differences` says how
they differ. `classes` has what many classes add to all this.
"""
