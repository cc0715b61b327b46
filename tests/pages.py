"""Running the code of a Markdown page, and writing what it prints and draws back into the page.

`scripts/tutorials` runs this module. In a page:

- The `python` blocks run in order, in one namespace. `<!-- not run: REASON -->` skips the next.
- A `text` block right after one holds what it prints.
- A block whose first line is `# NAME.py` is also saved under that name, for commands to import.
- A tutorial saves each picture under a bare name, and shows it from the folder `pictures`.
"""

import io
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).parents[1]
TUTORIALS = ROOT / "docs" / "tutorials"
EXAMPLE = re.compile(
    r"(?P<skip><!-- not run: [^\n]+ -->\n+)?"
    r"(?P<block>^```python\n(?P<source>.*?)^```\n)"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


class Run(NamedTuple):
    """What the code of a page left behind."""

    page: Path
    folder: Path
    variables: dict
    outputs: list[str]


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return list(EXAMPLE.finditer(read(page)))


def run_page(page, folder):
    """Run the page's examples with `folder` as the working directory."""
    run = Run(page, folder, variables={"__name__": "example"}, outputs=[])
    plt.switch_backend("Agg")
    for example in examples(page):
        source = example["source"]
        if module := re.match(r"# (\w+\.py)\n", source):
            (folder / module[1]).write_text(source, encoding="utf-8")
        # With as many lines before it as in the page, a traceback points to the right one.
        padding = "\n" * example.string.count("\n", 0, example.start("source"))
        code = compile(padding + source, str(page), "exec")
        with chdir(folder), redirect_stdout(io.StringIO()) as printed:
            if not example["skip"]:
                exec(code, run.variables)
        run.outputs.append(
            "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        )
    plt.close("all")
    return run


def rewrite(page):
    """Replace the page's outputs and pictures with those of a new run."""
    with tempfile.TemporaryDirectory() as folder, plt.rc_context({"savefig.dpi": 120}):
        outputs = iter(run_page(page, Path(folder)).outputs)
        for picture in Path(folder).glob("*.png"):
            # A palette makes the file a third of the size.
            small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(page.parent / "pictures" / picture.name, optimize=True)

    def with_output(example):
        output = next(outputs)
        return (example["skip"] or "") + example["block"] + (output and f"\n```text\n{output}```\n")

    page.write_text(EXAMPLE.sub(with_output, read(page)), encoding="utf-8")


if __name__ == "__main__":
    named = [TUTORIALS / f"{name}.md" for name in sys.argv[1:]]
    for tutorial in named or sorted(filter(examples, TUTORIALS.glob("*.md"))):
        print(tutorial.relative_to(ROOT))
        rewrite(tutorial)
