"""MkDocs hooks that bring into the site what lies outside docs/: the README, notebooks and so on.

Links in the sources are written for a reader of the repository, and are redirected here.
"""

import json
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "benchmarks/README.md": "benchmarks/README.md",
}


def on_files(files, config):
    pages = {page: (ROOT / source).read_text("utf-8") for source, page in PAGES.items()}
    pages["LICENSE.md"] = (ROOT / "LICENSE").read_text("utf-8")
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        pages[f"notebooks/{path.stem}.md"] = "\n\n".join(map(_cell, cells))
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        markdown = re.sub(r"\]\((\.\./)?docs/", r"](\1", markdown)
    else:
        top = "../" * page.file.src_uri.count("/")
        markdown = markdown.replace(f"]({top}../", f"]({top}")
    return markdown.replace(".ipynb)", ".md)").replace("](LICENSE)", "](LICENSE.md)")


def _cell(cell):
    source = "".join(cell["source"])
    if cell["cell_type"] != "code":
        return source
    return "\n\n".join([f"```python\n{source}\n```", *map(_output, cell["outputs"])])


def _output(output):
    data = output.get("data") or {"text/plain": output["text"]}
    if "image/png" in data:
        return f"![The cell's figure](data:image/png;base64,{data['image/png'].strip()})"
    return f"```text\n{''.join(data['text/plain']).rstrip()}\n```"
