"""The examples of the API reference say where their names come from."""

import builtins
import doctest
import pkgutil
import re
import symtable

from tests.pages import ROOT, read

PATHS = re.findall(r"^   (qdiff\.\S+)$", read(ROOT / "docs" / "api.md"), re.MULTILINE)
ASSUMED = {"np", "qml", "torch", *dir(builtins)}  # as api.md says


def globals_read(scope):
    names = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return names.union(*map(globals_read, scope.get_children()))


def undefined_names(docstring):
    module = symtable.symtable("".join(e.source for e in docstring.examples), "example", "exec")
    defined = {s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported()}
    return globals_read(module) - defined


def test_examples_import_what_they_use():
    unexplained = {}
    for path in PATHS:
        documented = pkgutil.resolve_name(path)
        own_name = getattr(documented, "__name__", path)
        for docstring in doctest.DocTestFinder().find(documented, path):
            if names := undefined_names(docstring) - ASSUMED - {own_name}:
                unexplained[docstring.name] = names
    assert unexplained == {}
