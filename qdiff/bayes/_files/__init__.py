"""Network files, told apart by their content: BIF and NET in ``_text``, the XML ones in ``_xml``.

pgmpy's readers rely on the layout of its own writers, and on others can return an empty or a wrong
model with no error.
"""

import gzip
import re
import zlib
from pathlib import Path

from qdiff.bayes._node import Node

MAX_FILE_BYTES = 2**24

# A tag, after any byte-order mark and space. In UTF-16 every other byte is 0.
_XML = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]{0,1000}<")
_OTHER_FORMATS = {
    "a binary file": r"\x00",
    "Netica's DNE": r"^bnet\s",
    "Microsoft's DSC": r"^belief network\s",
    "GeNIe's old DSL": r"^\s*HEADER\s*=\s*\{",
    "UAI": r"\A(BAYES|MARKOV)\s",
    "JSON": r"\A[{[]",
}


def read_nodes(path: Path) -> list[Node]:
    from qdiff.bayes._files._text import read_text
    from qdiff.bayes._files._xml import read_xml

    content = _unpack(path)
    if _XML.match(content):
        return read_xml(content)
    text = _decode(content)
    for name, signature in _OTHER_FORMATS.items():
        if re.search(signature, text[:2000], re.MULTILINE):
            raise ValueError(f"This is {name}. Save it as BIF, XMLBIF, Hugin NET or GeNIe XDSL.")
    return read_text(text)


def _unpack(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            content = source.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"The gzip file is damaged: {error}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"The file is over the limit of {MAX_FILE_BYTES // 2**20} MiB, unpacked.")
    return content


def _decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} is not UTF-8 text. Save the file as UTF-8 or, if it is a binary file, "
            "as BIF, XMLBIF, Hugin NET or GeNIe XDSL."
        ) from None
