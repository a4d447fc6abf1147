"""Builds the manual into a site: `sphinx-build -W docs site`."""

import marginqp

project = "marginqp"
release = marginqp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"

# The pages are plain Markdown, so that they also read well in the repository.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    # Hooks that scikit-learn, CVXPY and our own printing call. Users have no need of them.
    "exclude-members": "set_fit_request, set_score_request, supports_quad_obj, import_solver, cite, "
    "solve_via_data, apply, invert, tables, stages",
}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
# One entry may describe several names, which only this style of list keeps together.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or attributes such as coef_ lose their underscore
