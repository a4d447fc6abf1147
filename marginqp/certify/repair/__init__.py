"""Steps that improve an answer before it is checked. A fault here can cost a bound, and cannot falsify one."""
