import gzip
import re
import string
from pathlib import Path

import numpy as np
import pytest

from qdiff.bayes import BayesianNetwork, _files

FILES = Path(__file__).parent / "files"
TABLE = [[0.2, 0.8], [0.7, 0.3]]
LAYOUTS = (
    "base blockcomment bom comment_after_brace crlf default nofinalnl oneline swapped trailspace"
)
NAMES = {"12plus": "12+", "lt5": "<5", "quoted": "very low", "slash": "Asy/Patch", "utf8": "été"}


@pytest.mark.parametrize("name", [*LAYOUTS.split(), *NAMES])
def test_the_network_as_written(name):
    network = BayesianNetwork.read(FILES / f"{name}.bif")
    assert network.states == {"A": (NAMES.get(name, "a"), "b"), "B": ("y", "n")}
    assert network.nodes["A"].table.tolist() == [0.1, 0.9]
    assert network.nodes["B"].table.tolist() == TABLE


def test_small_numbers_keep_double_precision():
    assert BayesianNetwork.read(FILES / "sci.bif").nodes["A"].table[0] == 1e-12


def test_a_rounded_row_is_rescaled():
    table = BayesianNetwork.read(FILES / "sum999.bif").nodes["B"].table
    np.testing.assert_allclose(table[0], np.array([0.2, 0.799]) / 0.999, rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("duprow", "'B' has a duplicate row for A=a"),
        ("empty", "is empty"),
        ("missingrow", "'B' is missing its row for A=b"),
        ("neg", "'B' has a probability that is negative"),
        ("nocpt", "'B' has no table"),
        ("sum9", r"'B' has probabilities whose sum .*0\.9"),
        ("unknownstate", "'B' has a row for an unknown state.* 'c'.*'a', 'b'"),
    ],
)
def test_errors_name_the_file_the_node_and_the_cause(name, cause):
    with pytest.raises(ValueError, match=rf"{name}\.bif: .*{cause}"):
        BayesianNetwork.read(FILES / f"{name}.bif")


@pytest.fixture
def read(tmp_path):
    """Read a network from a file whose name says nothing."""

    def read(content):
        path = tmp_path / "network"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return BayesianNetwork.read(path)

    return read


def assert_read_as_written(model, dialect, path):
    from pgmpy import readwrite

    getattr(readwrite, f"{dialect}Writer")(model).write(path)
    found, expected = BayesianNetwork.read(path), BayesianNetwork.from_pgmpy(model)
    assert found.states == expected.states
    for name, node in expected.nodes.items():
        assert found.nodes[name].parents == node.parents
        np.testing.assert_allclose(found.nodes[name].table, node.table, atol=1e-12)


@pytest.mark.parametrize("dialect", ["BIF", "NET", "XDSL", "XMLBIF"])
def test_files_that_pgmpy_writes(tmp_path, pgmpy_model, read, dialect):
    assert_read_as_written(pgmpy_model("survey"), dialect, tmp_path / "survey.txt")
    assert len(read(gzip.compress((tmp_path / "survey.txt").read_bytes())).nodes) == 6


def collider(nodes, states):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    *parents, child = nodes
    model = DiscreteBayesianNetwork([(parent, child) for parent in parents])
    for parent in parents:
        model.add_cpds(TabularCPD(parent, 2, [[0.25], [0.75]], state_names={parent: states}))
    columns, names = [[0.1, 0.2, 0.3, 0.4], [0.9, 0.8, 0.7, 0.6]], dict.fromkeys(nodes, states)
    model.add_cpds(TabularCPD(child, 2, columns, parents, [2, 2], state_names=names))
    return model


@pytest.mark.parametrize("dialect", ["BIF", "NET", "XDSL"])
def test_any_punctuation_in_the_names_that_pgmpy_writes(tmp_path, dialect):
    marks = [*string.punctuation, " ", "//", "/*", "()", "{}", " {} ", "é→", string.punctuation]
    for mark in marks:
        names = [f"a{mark}z", f"b{mark}".strip(), f"{mark}c".strip()]
        assert_read_as_written(collider(names, names[:2]), dialect, tmp_path / "network")
    intervals = [["(1, 20]", "(20, 40]"], ["[0,1)", "[1,2)"], ["(0, 1]", "1,000"]]
    for states in (*intervals, ["1,000", "2,000"], ["f(1)", "2"], ["D:", "C:\\"]):
        nodes = ["Age", "Age group", 'group 5 " tall']
        assert_read_as_written(collider(nodes, states), dialect, tmp_path / "network")


def test_the_uai_that_pgmpy_writes_is_refused_by_name(tmp_path, pgmpy_model):
    from pgmpy.readwrite import UAIWriter

    UAIWriter(pgmpy_model("survey")).write(tmp_path / "network")
    with pytest.raises(ValueError, match="This is UAI"):
        BayesianNetwork.read(tmp_path / "network")


HUGIN = """% as Hugin saves it
net
{
    node_size = (80 40);
    HR_Desc = "a node { with } 100%; odd
        text";
}
discrete node A
{
    label = "states = (none)";
    states = ("very low" "(1, 5]");
}
node B { states = ("y" "n"); position = (1 2); }
potential (A) { data = ( 0.1 0.9 ); }
potential (B | A)
{
    data = (( 0.2 0.8 )\t%  A=very low
            ( 0.7 0.3 ));\t%  A=(1, 5]
    experience = (3 4);
}
"""
JAVABAYES = """network "probability of things" { property "url http://example.org; x" ; }
variable "A" { //2 values
    type discrete[2] { "very low" "(1, 5]" };
    property "position = (218, 195)" ;
}
variable "B" { property position = (1, 2); type discrete[2] { "y" "n" }; }
probability ( "A" ) { table 0.1 0.9 ; }
probability ( "B" "A" ) { table 0.2 0.7 0.8 0.3 ; }
"""
COUNTS = """class Counts { inputs = (); outputs = ();
node A { label = "Área; 5%"; states = ("very low", % the first
    "(1, 5]"); %descricao "it's 5" tall"
}
node B { states = ("y" "n" ); DSLxSUBMODEL = "Root Submodel" }
potential ( A | ) { data = (\t10\t90\t); }
potential (B
 | A
) { model_nodes = (); model_data = (if (A == "very low", 1, 0)); data
    = ((2 8) (0.35 0.15)); }
} % class Counts"""
WRAPPED = """network unknown {
variable A { type discrete [ 2 ] { very low, // the first; }
    (1, 5] }; }
variable B { type discrete [ 2 ] { y, n, } }
probability ( A ) { table 0.1 // p(low); p(not)
    0.9 }
probability ( B | A ) { ((1, 5]) 0.7, /* 1 - 0.7 */ 0.3; property a (b) 1; default 0.2, 0.8; }
}"""
AISPACE = """<?xml version="1.0" encoding="UTF-8"?>
<BIF VERSION="0.3" xmlns="http://example.org/XMLBIFv0_3"><NETWORK><NAME>n</NAME>
<VARIABLE TYPE="nature"><NAME> A </NAME>
<OUTCOME>very low</OUTCOME><OUTCOME>(1, 5]</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME>B</NAME><OUTCOME>y</OUTCOME><OUTCOME>n</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>.1 .9</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>.2 .8 <!-- high --> .7 .3</TABLE></DEFINITION>
</NETWORK></BIF>
"""
OLD_XML = """<?XML VERSION="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
<BIF><NETWORK><NAME>n</NAME>
<VARIABLE><NAME>A</NAME><TYPE>discrete</TYPE><VALUE>very low</VALUE><VALUE>(1, 5]</VALUE></VARIABLE>
<VARIABLE><NAME>B</NAME><TYPE>discrete</TYPE><VALUE>y</VALUE><VALUE>n</VALUE></VARIABLE>
<PROBABILITY><FOR>A</FOR><TABLE>.1 .9</TABLE></PROBABILITY>
<PROBABILITY><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>.2 .7 .8 .3</TABLE></PROBABILITY>
</NETWORK></BIF>
"""
GENIE = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="n"><nodes>
<cpt id="A"><state id="very low"/><state id="(1, 5]"/><probabilities>.1 .9</probabilities></cpt>
<cpt id="B"><state id="y"/><state id="n"/><parents>A</parents>
<probabilities>.2 .8 .7 .3</probabilities></cpt>
</nodes><extensions><genie><node id="A"><name>Área</name></node></genie></extensions></smile>
"""
SAVED = {
    "Hugin": HUGIN,
    "Hugin with CR": HUGIN.replace("\n", "\r"),
    "Hugin with a byte-order mark": HUGIN.encode("utf-8-sig"),
    "counts in a class": COUNTS,
    "JavaBayes": JAVABAYES,
    "one block around all": WRAPPED,
    "AIspace": AISPACE,
    "prefixed": re.sub(r"<(/?)(?=[A-Z])", r"<\1b:", AISPACE).replace("xmlns", "xmlns:b"),
    "AIspace in UTF-16": AISPACE.replace("UTF-8", "UTF-16").encode("utf-16"),
    "AIspace with a byte-order mark": AISPACE.encode("utf-8-sig"),
    "AIspace after a blank line": f"\n{AISPACE}",
    "old JavaBayes": OLD_XML,
    "GeNIe": GENIE.encode("latin-1"),
}


@pytest.mark.parametrize("tool", SAVED)
def test_files_as_other_tools_save_them(read, tool):
    network = read(SAVED[tool])
    assert network.states == {"A": ("very low", "(1, 5]"), "B": ("y", "n")}
    np.testing.assert_allclose(network.nodes["A"].table, [0.1, 0.9])
    np.testing.assert_allclose(network.nodes["B"].table, TABLE)


ENTRIES = [0.1, 0.9, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6]
UNBBAYES = """<XMLBIF version="0.6" xmlns="http://example.org/XMLBIF_0_6.xsd"><network>
<variables>{}</variables><structure/><conditionalDistributionSet>
<conditionalDistribution><owner name="A"/><CPT>{even}</CPT></conditionalDistribution>
<conditionalDistribution><owner name="B"/><CPT>{even}</CPT></conditionalDistribution>
<conditionalDistribution><owner name="C(x,y)"/>
<parents><parent index="0" name="A"/><parent index="1" name="B"/></parents><CPT>{}</CPT>
</conditionalDistribution></conditionalDistributionSet></network></XMLBIF>""".format(
    "".join(
        f'<variable type="DiscreteProbabilistic" name="{name}">'
        '<description/><state name="y"/><state name="n"/></variable>'
        for name in ("A", "B", "C(x,y)")
    ),
    "".join(f"<dependentParentIndex>{p}</dependentParentIndex>" for p in ENTRIES),
    even="<dependentParentIndex>0.5</dependentParentIndex>" * 2,
)
OLD_UNBBAYES = """<BIF><NETWORK><VARIABLES>
<VAR NAME='A' TYPE='discrete'><STATENAME>y</STATENAME><STATENAME>n</STATENAME></VAR>
<VAR NAME='B' TYPE='discrete'><STATENAME>y</STATENAME><STATENAME>n</STATENAME></VAR>
<VAR NAME='C(x,y)' TYPE='discrete'><STATENAME>y</STATENAME><STATENAME>n</STATENAME></VAR>
</VARIABLES><POTENTIAL>
<POT><PRIVATE NAME='A'/><CONDSET/><DPIS><DPI>0.5</DPI><DPI>0.5</DPI></DPIS></POT>
<POT><PRIVATE NAME='B'/><CONDSET/><DPIS><DPI>0.5 0.5</DPI></DPIS></POT>
<POT><PRIVATE NAME='C(x,y)'/><CONDSET><CONDLEM NAME='A'/><CONDLEM NAME='B'/></CONDSET>
<DPIS><DPI>0.1 0.9</DPI><DPI>0.2 0.8</DPI><DPI>0.3 0.7</DPI><DPI>0.4 0.6</DPI></DPIS></POT>
</POTENTIAL></NETWORK></BIF>"""


@pytest.mark.parametrize("text", [UNBBAYES, OLD_UNBBAYES], ids=["0.6", "old"])
def test_the_first_parent_changes_fastest_in_the_xml_of_unbbayes(read, text):
    node = read(text).nodes["C(x,y)"]
    assert (node.states, node.parents) == (("y", "n"), ("B", "A"))
    np.testing.assert_allclose(node.table.ravel(), ENTRIES)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_that_is_not_utf_8_is_refused(read, encoding):
    with pytest.raises(ValueError, match=r"Line \d+ is not UTF-8 text. Save the file as UTF-8"):
        read(HUGIN.replace('"n"', '"não"').encode(encoding))


@pytest.mark.parametrize("declared", ["UTF-8", "Shift_JIS", "unheard-of"])
def test_xml_that_cannot_be_read_as_declared_is_refused(read, declared):
    with pytest.raises(ValueError, match="as UTF-8"):
        read(GENIE.replace("ISO-8859-1", declared).encode("latin-1"))


def test_xml_is_read_in_the_encoding_that_it_declares(read):
    polish = GENIE.replace("8859-1", "8859-2").replace('id="y"', 'id="żółty"')
    assert read(polish.encode("iso-8859-2")).states["B"] == ("żółty", "n")


@pytest.mark.parametrize(
    ("values", "states"),
    [("", ("0", "1")), ("5 10", ("5", "10")), ("0 2.5 inf", ("0 - 2.5", "2.5 - inf"))],
)
def test_states_without_labels_go_by_their_values(read, values, states):
    text = HUGIN.replace('("y" "n");', f'("" ""); state_values = ({values});')
    assert read(text).states["B"] == states


def with_genie_node(element):
    return GENIE.replace("</nodes>", f"{element}</nodes>")


def test_a_deterministic_node_of_genie(read):
    body = "<parents>A B</parents><resultingstates>u v v u</resultingstates>"
    element = f'<deterministic id="C"><state id="u"/><state id="v"/>{body}</deterministic>'
    assert read(with_genie_node(element)).nodes["C"].table[..., 1].tolist() == [[0, 1], [1, 0]]


def test_a_noisy_max_node_takes_the_strongest_of_its_causes(read):
    by_a, by_b, leak = [[0.5, 0.3, 0.2], [0, 0, 1]], [[0, 0, 1], [0.1, 0.6, 0.3]], [0.1, 0.1, 0.8]
    parameters = " ".join(map(str, np.ravel([*by_a, *by_b[::-1], leak])))
    element = f"""<noisymax id="C"><state id="high"/><state id="some"/><state id="none"/>
    <parents>A B</parents><strengths>0 1 1 0</strengths><parameters>{parameters}</parameters>
    </noisymax>"""
    expected = np.zeros((2, 2, 3))
    for a, b, i, j, k in np.ndindex(2, 2, 3, 3, 3):
        expected[a, b, min(i, j, k)] += by_a[a][i] * by_b[b][j] * leak[k]
    np.testing.assert_allclose(read(with_genie_node(element)).nodes["C"].table, expected)


@pytest.mark.parametrize("node", ["a", "property", "probability", "table", "my node"])
def test_awkward_node_names(tmp_path, node):
    (tmp_path / "n.bif").write_text((FILES / "base.bif").read_text().replace(" B ", f" {node} "))
    assert BayesianNetwork.read(tmp_path / "n.bif").nodes[node].table.tolist() == TABLE


BASE = (FILES / "base.bif").read_bytes()


REFUSED = {
    "Line 14: Expected a statement or '}'": BASE[:-12],
    "'B' has an entry that is no number.*0.7x": BASE.replace(b"0.7,", b"0.7x,"),
    "'B' has 2 states, and 3 probabilities": BASE.replace(b"0.7,", b"0.6, 0.1,"),
    "'B' has the unknown parent 'C'": BASE.replace(b"| A", b"| C"),
    "'A' has a duplicate table": BASE + b"probability ( A ) { table 1, 0; }",
    "'B' declares 2 states.* comma in double quotes": BASE.replace(b"y,", b"yes, sir,"),
    "'B' needs 4 probabilities; it has 3": HUGIN.replace("0.7 ", ""),
    "'A' has probabilities whose sum": HUGIN.replace("0.1 0.9", "0 0"),
    "'A' has a probability that is negative": HUGIN.replace("0.1 0.9", "-1 -9"),
    "'B' shares its potential with 'A'": HUGIN.replace("B | A", "B A |"),
    "'A' has an expression": HUGIN.replace("data = ( 0.1 0.9 )", "model_data = (Binomial (1, .9))"),
    "'A' has no table": HUGIN.replace("data = ( 0.1 0.9 );", ""),
    "'A' is of the kind 'decision'": HUGIN.replace("discrete node", "decision"),
    "'A' is of the kind 'continuous node'": HUGIN.replace("discrete", "continuous"),
    "'U' is of the kind 'utility'": HUGIN + "utility U { }",
    "'I : Other .*' is of the kind 'instance'": HUGIN + "instance I : Other (x = A; y = z) { }",
    "'C' is of the kind 'continuous'": BASE + b"variable C { type continuous; }",
    "'A' is of the kind 'utility'": AISPACE.replace("nature", "utility", 1),
    "'A' has an ENTRY": OLD_XML.replace("<TABLE>.1 .9</TABLE>", "<ENTRY/>"),
    "'D' is of the kind 'decision'": with_genie_node('<decision id="D"/>'),
    "'E' is of the kind 'equation'": with_genie_node('<equation id="E"/>'),
    "'B' is of the kind 'dynamic'": GENIE.replace('id="B"', 'id="B" dynamic="plate"'),
    "damaged": gzip.compress(BASE)[:-20],
    "not well-formed": "<BIF><NETWORK>",
    "dialect 'ProbModelXML'": "<ProbModelXML/>",
    "'A' is of the kind 'Decision'": UNBBAYES.replace("DiscreteProbabilistic", "Decision", 1),
    "'U' is of the kind 'utility'.*": OLD_UNBBAYES.replace(
        "</VARIABLES>", "<UTILITY NAME='U' TYPE='discrete'/></VARIABLES>"
    ),
    "dialect 'XMLBIF 0.5'": '<x:XMLBIF xmlns:x="u" version="0.5"><x:network/></x:XMLBIF>',
    "Netica": "// ~->[DNET-1]->~\nbnet N {\n};",
    "DSC": 'belief network "n"\nnode A { }',
    "DSL": "net N\n{\n HEADER =\n { ID = N; };\n};",
    "UAI": "BAYES\n1\n2\n",
    "binary": b"\x89PNG\r\n\0\0",
    "Line 1: Expected a block of BIF or Hugin NET": "a,b\n1,2\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_read_is_refused_by_name(read, cause):
    with pytest.raises(ValueError, match=f"network: .*{cause}"):
        read(REFUSED[cause])


def test_the_examples_are_where_pgmpy_ships_them():
    assert len(BayesianNetwork.example("hailfinder").nodes) == 56


def test_limits_on_files_and_tables(tmp_path):
    (tmp_path / "big.bif.gz").write_bytes(gzip.compress(b" " * (_files.MAX_FILE_BYTES + 1), 1))
    with pytest.raises(ValueError, match="over the limit of 16 MiB"):
        BayesianNetwork.read(tmp_path / "big.bif.gz")
    names = [f"n{i}" for i in range(40)]
    text = "".join(f"variable {name} {{ type discrete [ 2 ] {{ a, b }}; }}" for name in names)
    text += f"probability ( n0 | {', '.join(names[1:])} ) {{ default 0.5, 0.5; }}"
    (tmp_path / "wide.bif").write_text(text)
    with pytest.raises(ValueError, match="'n0' needs a table of 1,099,511,627,776 entries"):
        BayesianNetwork.read(tmp_path / "wide.bif")
