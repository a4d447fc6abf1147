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
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
strip_signature_backslash = True  # or attributes such as coef_ lose their underscore
# scikit-learn adds these to each estimator, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
