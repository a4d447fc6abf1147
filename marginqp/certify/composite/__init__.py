"""The trusted checker of a composite form: bounds by weak duality, from whatever points it is given.

`certify/composite_audit.py` chooses those points, with the untrusted steps in `certify/repair/`.
"""
