"""Runs each page's examples in order, in an empty folder. docs/testing.md gives the rules."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from pages import PAGES, ROOT, Block, read_blocks

import braze

BUILD = Path(os.environ["BRAZE_BUILD_DIR"])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# The real one would start a build inside the tests.
DEV = f"""#!/usr/bin/env bash
case $1 in
  build) ;;
  run) exec braze "$@" ;;
  python) exec "{sys.executable}" "${{@:2}}" ;;
  sim) LD_LIBRARY_PATH=$PWD/build/sim exec "${{@:2}}" ;;
  *) echo "the tests cannot run ./dev $1: mark the block" >&2 && exit 1 ;;
esac
"""


def shows(shown: str, printed: str, ignored_rows: str = "") -> bool:
    def trimmed(text: str) -> str:
        for heading in filter(None, ignored_rows.split(",")):
            text = re.sub(rf"(?m)^ *{heading}  .*\n( {{9}}.*\n)*", "", text)
        return text.strip()

    pattern = ".*".join(map(re.escape, trimmed(shown).split("...")))
    return re.fullmatch(pattern, trimmed(printed), re.DOTALL) is not None


class Session:
    """One reader's shell and Python interpreter, in the current folder."""

    def __init__(self, page: Path) -> None:
        self.page = page
        self.names: dict[str, Any] = {}
        self.printed = ""
        for name in ("examples", "benchmarks"):
            Path(name).symlink_to(ROOT / name)
        Path("build").symlink_to(BUILD)
        Path("dev").write_text(DEV)
        Path("dev").chmod(0o755)
        Path(".exports").touch()

    def shell(self, script: str, *, fails: bool = False) -> str:
        script = f"source .exports\n{script}\nexport -p >.exports"
        process = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (process.returncode != 0) == fails, f"{script}\n{process.stdout}"
        return process.stdout

    def expect(self, shown: str, block: Block) -> None:
        ignored = block.attributes.get("ignore", "")
        assert shows(shown, self.printed, ignored), f"it printed:\n{self.printed}"

    def run(self, block: Block) -> None:
        assert block.attributes.keys() <= {"file", "output", "ignore", "fails", "test"}
        if name := block.attributes.get("file"):
            Path(name).write_text(block.code)
            later = [each for each in read_blocks(self.page) if each.line > block.line]
            assert any(each.runs and name in each.code for each in later), f"nothing uses {name}"
        elif "output" in block.attributes:
            self.expect(block.code, block)
        elif block.language == "sh":
            self.printed = self.shell(block.code)
        elif block.language == "console":
            assert block.code.startswith("$ ")
            for step in re.split(r"(?m)^\$ ", block.code)[1:]:
                command, _, shown = step.partition("\n")
                self.printed = self.shell(command, fails="fails" in block.attributes)
                self.expect(shown, block)
        elif block.language == "braze":
            Path(".graph.braze").write_text(block.code)
            self.printed = self.shell("braze run .graph.braze --check")
        elif block.language == "python":
            code = compile("\n" * (block.line - 1) + block.code, self.page, "exec")
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, self.names)
            self.printed = printed.getvalue()
        else:  # The fragments are built into programs of their own.
            assert block.is_cpp_fragment, "give it a language that runs, or `<!-- not run: WHY -->`"

    def run_all(self) -> None:
        for block in read_blocks(self.page):
            try:
                if block.runs:
                    self.run(block)
            except AssertionError as error:
                raise AssertionError(f"{self.page}:{block.line}: {error}") from None


@pytest.fixture(autouse=True)
def empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(BUILD / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("EDITOR", "true")
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / ".kernels"))
    braze.set_cache_directory(tmp_path / ".kernels")


@each_page
def test_the_examples_run_and_print_what_is_shown(page: Path) -> None:
    Session(page).run_all()


@pytest.mark.parametrize(
    "text",
    [
        "```\nunmarked\n```",
        "<!-- not run: -->\n```text\nno reason\n```",
        "```c\nint fragment;\n```",
        "```c file=unused.c\nint main;\n```",
        "```sh\nfalse\ntrue\n```",
        "```sh\n./dev test\n```",
        "```braze\noutput nothing\n```",
        "```console\n$ echo 1 2\n1 ... 3\n```",
        "```console fails\n$ true\n```",
        "```python\nprint(1)\n```\n```text output\n2\n```",
    ],
)
def test_a_block_that_is_wrong_or_left_out_fails(text: str) -> None:
    page = Path("page.md")
    page.write_text(text)
    with pytest.raises(AssertionError, match=r"page\.md:\d"):
        Session(page).run_all()


@each_page
def test_the_links_lead_somewhere(page: Path) -> None:
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
