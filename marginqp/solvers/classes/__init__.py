"""The solvers for many classes, whose multipliers are n x k tables. `problem/classes.py` has the form.

    minimise  |w|^2 / 2 + sum_i loss_i(s_i),    s_ic = level_ic - f_y(x_i) + f_c(x_i)

s holds the *shortfalls*: how far each row's own score is from beating each other class's by `level`. In the
dual, a row's multipliers a_i lie in a box. Where its loss is a maximum, their sum has a limit too.
"""
