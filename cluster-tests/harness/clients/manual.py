"""The pages of the manual, and what they say of the programs."""
import re

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    """The language and the text of each, in order."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose(page), re.M)}


def command_rows(help_of):
    """A row of a table for each command of the CLI."""
    for name, summary in re.findall(r"^  (\w+(?: \w+)?)  +(.*)", help_of(), re.M):
        text = help_of(*name.split())
        operands = re.search(r"\[OPTION…\] *(.*)", text)[1]
        options = re.findall(r"^  (?:-\w, )?(--\S+)", text, re.M)[3:]
        cells = [f"`{name} {operands}".strip() + "`", " ".join(f"`{each}`" for each in options), summary]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
