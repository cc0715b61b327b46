"""Sphinx's settings for the manual, which `scripts/docs` builds."""

import qdiff
from qdiff.devices import RowDevice

project = "qdiff"
release = qdiff.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinxcontrib.katex",
]
templates_path = ["_templates"]

default_role = "literal"  # docstrings put code in one backtick or in two
smartquotes_action = "De"  # dashes and ellipses only, so that default="auto" stays as it is

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # keeps parameters that share a description together
strip_signature_backslash = True  # lets fitted names end in an underscore
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"qdiff {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
copybutton_exclude = ".gp, .go"

# Browsers draw MathML themselves, so the site needs no fonts or styles from another host.
katex_options = 'output: "mathml"'
katex_css_path = "manual.css"


def skip_foreign_members(app, what, name, member, skip, options):
    """Leave what classes inherit from scikit-learn, torch and PennyLane to those manuals."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return True if what == "class" and not module.startswith("qdiff") else None


def skip_device_internals(app, what, name, member, skip, options):
    """Show the methods that a device implements once, on the page of their base class."""
    owner = getattr(getattr(member, "fget", member), "__qualname__", "").partition(".")[0]
    implements = hasattr(RowDevice, name) and owner.endswith("Device") and owner != "RowDevice"
    return True if implements else None


def hide_private_arguments(app, what, name, member, options, signature, returns):
    """A class that takes private arguments is a result, which users never construct."""
    return ("", returns) if signature and ", _" in signature else None


def setup(app):
    app.connect("autodoc-process-signature", hide_private_arguments)
    app.connect("autodoc-skip-member", skip_device_internals)
    app.connect("autodoc-skip-member", skip_foreign_members)
