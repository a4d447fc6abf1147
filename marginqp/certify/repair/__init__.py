"""Steps that improve an answer before it is checked. A fault here can lose a bound, but not falsify one."""
