"""Reads the manual's fenced blocks. As a program, writes its C++ fragments as GoogleTest files."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"( *)(`{3,}|~{3,})(.*)")
NOT_RUN = re.compile(r" *<!-- not run: \S.* -->")


@dataclass
class Block:
    line: int  # Of its first line of code.
    language: str
    attributes: dict[str, str]
    runs: bool
    code: str = ""

    @property
    def is_cpp_fragment(self) -> bool:
        return self.runs and self.language == "cpp" and "file" not in self.attributes


def read_blocks(page: Path) -> list[Block]:
    blocks: list[Block] = []
    indent, closing, previous = "", "", ""
    for number, line in enumerate(page.read_text().splitlines(), 1):
        if closing and line.strip() == closing:
            closing = ""
        elif closing:
            blocks[-1].code += line.removeprefix(indent) + "\n"
        elif fence := FENCE.fullmatch(line):
            indent, closing = fence[1], fence[2]
            language, *words = fence[3].split() or [""]
            attributes = {word.partition("=")[0]: word.partition("=")[2] for word in words}
            blocks.append(Block(number + 1, language, attributes, not NOT_RUN.fullmatch(previous)))
        previous = line
    if closing:
        raise ValueError(f"{page}:{blocks[-1].line}: the block has no end")
    return blocks


def cpp_source(*, tests: bool) -> str:
    """The blocks that are whole tests, or else one test for each page's other fragments."""
    includes = ["tests/programs/harness.h" if tests else "gtest/gtest.h"]
    parts = []
    for page in PAGES:
        code = ""
        for block in read_blocks(page):
            if block.is_cpp_fragment and ("test" in block.attributes) == tests:
                includes += re.findall(r"^#include .(.*).$", block.code, re.MULTILINE)
                code += f'#line {block.line} "{page}"\n'
                code += re.sub(r"(?m)^#include .*$", "", block.code)
        name = page.stem.replace("-", "_")
        if code:
            parts.append(f"{'namespace braze' if tests else f'TEST(Page, {name})'} {{\n{code}}}\n")
    return "".join([f'#include "{header}"\n' for header in includes] + parts)


if __name__ == "__main__":
    for path, tests in zip(map(Path, sys.argv[1:]), (False, True), strict=True):
        text = cpp_source(tests=tests)
        if not path.exists() or path.read_text() != text:  # Prose changes compile nothing.
            path.write_text(text)
