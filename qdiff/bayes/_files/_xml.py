"""XMLBIF in version 0.3, in JavaBayes's older form and in UnBBayes's, and GeNIe's XDSL."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from qdiff._arrays import Floats
from qdiff.bayes._files._builder import Builder, numbers, refuse_kind
from qdiff.bayes._names import find_state
from qdiff.bayes._node import Node


def read_xml(content: bytes) -> list[Node]:
    # Space before the declaration is not well-formed, and nor is JavaBayes's <?XML VERSION.
    content = re.sub(rb"(?i)\A\s*(<\?xml\s[^>]*>)", lambda found: found[1].lower(), content)
    try:
        root = fromstring(content)
    except ParseError as error:
        raise ValueError(
            f"The file is not well-formed XML: {error}. Check that place, and that the file is "
            "saved in the encoding that it declares, or else as UTF-8."
        ) from None
    except (LookupError, ValueError) as error:
        raise ValueError(
            f"The file declares an encoding that cannot be read ({error}). Save it as UTF-8, and "
            "declare that."
        ) from None
    dialect = f"{root.tag.rpartition('}')[2]} {root.get('VERSION', root.get('version', ''))}"
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {key.lower(): value for key, value in element.attrib.items()}
    if root.tag == "smile":
        return _read_xdsl(root)
    for network in root.iter("network"):
        if network.find("variable") is not None:
            return _read_xmlbif(network)
        if network.find("variables/*[@name]") is not None:
            return _read_unbbayes(network)
    raise ValueError(
        f"This is XML of the dialect {dialect.strip()!r}, and not XMLBIF with a variable, or "
        "GeNIe's XDSL. Save it as one of those, as BIF or as Hugin NET."
    )


def _texts(element: Element, tag: str) -> list[str]:
    return [(child.text or "").strip() for child in element.findall(tag)]


def _names(element: Element, path: str) -> list[str]:
    return [child.get("name", "") for child in element.findall(path)]


def _read_xmlbif(network: Element) -> list[Node]:
    builder = Builder()
    for variable in network.findall("variable"):
        name = variable.findtext("name", "").strip()
        kind = variable.get("type", variable.findtext("type", "nature")).strip().lower()
        if kind not in ("nature", "chance", "discrete"):
            refuse_kind(name, kind)
        builder.declare(name, _texts(variable, "outcome") or _texts(variable, "value"))
    for table in (*network.findall("definition"), *network.findall("probability")):
        name, parents = table.findtext("for", "").strip(), _texts(table, "given")
        if _texts(table, "entry") or _texts(table, "default"):
            raise ValueError(f"Node {name!r} has an ENTRY or a DEFAULT. Give it one whole TABLE.")
        is_old = table.tag == "probability"
        rows = builder.rows(name, parents, table.findtext("table", ""), by_state=is_old)
        builder.add(name, parents, rows)
    return builder.nodes()


def _read_unbbayes(network: Element) -> list[Node]:
    """Versions 0.5 and 0.6, and the one before them, whose tags come second in each pair here."""
    builder = Builder()
    for variable in network.findall("variables/*"):
        name = variable.get("name", "")
        kind = variable.get("type", "") if variable.tag in ("variable", "var") else variable.tag
        if kind.lower() not in ("discreteprobabilistic", "discrete"):
            refuse_kind(name, kind)
        builder.declare(name, _names(variable, "state") or _texts(variable, "statename"))
    for table in network.findall("conditionaldistributionset/*") or network.findall("potential/*"):
        name = "".join(_names(table, "owner") or _names(table, "private"))
        # The first parent changes fastest, and in our tables the last.
        parents = (_names(table, "parents/*") or _names(table, "condset/*"))[::-1]
        entries = _texts(table, "cpt/*") or _texts(table, "dpis/*")
        builder.add(name, parents, builder.rows(name, parents, " ".join(entries)))
    return builder.nodes()


def _read_xdsl(root: Element) -> list[Node]:
    builder, elements = Builder(), root.findall("nodes/*")
    for element in elements:
        name = element.get("id", "")
        if element.tag not in ("cpt", "deterministic", "noisymax") or "dynamic" in element.attrib:
            refuse_kind(name, "dynamic" if "dynamic" in element.attrib else element.tag)
        builder.declare(name, [state.get("id", "") for state in element.findall("state")])
    for element in elements:
        name, parents = element.get("id", ""), builder.find_nodes(element.findtext("parents", ""))
        shape = builder.shape(name, parents)
        if element.tag == "cpt":
            table = builder.rows(name, parents, element.findtext("probabilities", ""))
        elif element.tag == "noisymax":
            table = _noisy_max(name, shape, element)
        else:
            results = element.findtext("resultingstates", "").split()
            table = np.eye(shape[-1])[[find_state(builder.states, name, each) for each in results]]
        builder.add(name, parents, table)
    return builder.nodes()


def _noisy_max(name: str, shape: Sequence[int], element: Element) -> Floats:
    """Each parent, and a leak, picks a state independently. The node takes the first of them.

    A parent's rows are in the order of its ``strengths``, which lists its states' positions.
    """
    *sizes, n_states = shape
    count = (sum(sizes) + 1) * n_states
    rows = numbers(name, element.findtext("parameters", ""), count).reshape(-1, n_states)
    strengths = numbers(name, element.findtext("strengths", ""), sum(sizes))
    tails = rows[:, ::-1].cumsum(-1)[:, ::-1]  # P(this state, or a later one)
    tail = tails[-1]
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        own = slice(end - size, end)
        tail = tail[..., None, :] * tails[own][np.argsort(strengths[own])]
    return -np.diff(tail, append=0)
