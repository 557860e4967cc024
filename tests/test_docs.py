"""The manual as a whole: its links, the command lines in it, and the newcomer's path through it."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from erelong.cli.main import app
from erelong.simulation import sacct
from erelong.simulation.workload import simulate
from tests.processes import erelong

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
NOT_IN_REPOSITORY = ("../", ".cache/", "slurm/hpc/")  # the last begins a scheduler's id


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def lines_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    return "".join(blocks).replace("\\\n", "").splitlines()


def commands_of(page):
    """The arguments of each `erelong` in a shell example, up to any pipe or redirection."""
    found = (re.search(r"(?:^|\| |bin/)erelong (.*?)(?: [|>&].*)?$", line) for line in lines_of(page))
    return [shlex.split(match[1], comments=True) for match in found if match]


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_every_source_path_exists(page):
    """A path starts at the root or, under a heading such as "in `predictors/`", at a package."""
    starts = [ROOT, *(ROOT / name for name in re.findall(r"\bin `(\w+)/`", page.read_text()))]
    named = re.findall(r"`([\w.-]+/[\w./-]*)`", prose_of(page))
    paths = [path for path in named if path.endswith(("/", ".py", ".md", ".yml", ".toml", ".txt", ".sh"))]
    in_repository = [path for path in paths if not path.startswith(NOT_IN_REPOSITORY)]
    assert [path for path in in_repository if not any((start / path).exists() for start in starts)] == []


def test_every_page_that_the_source_or_an_alert_names_exists():
    folders = ("connectors", "deploy", "erelong", "erelong_protocol", "examples", "predictors", "streams")
    suffixes = (".py", ".yml", ".yaml", ".toml", ".txt", ".html", ".js")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in suffixes]
    links = {link for file in files for link in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())}
    assert ("docs/runbook.md", "") in links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        assert not anchor or anchor in anchors_of(ROOT / path), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name}" not in readme] == []


@pytest.mark.slow
def test_every_example_names_a_real_command_and_its_real_options():
    examples = [args for page in PAGES for args in commands_of(page)]
    assert len(examples) > 40
    for args in examples:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, args = command.commands[args[0]], args[1:]
        command.make_parser(typer.Context(command)).parse_args(args)


def test_the_readme_takes_a_newcomer_from_a_log_to_a_forecast(tmp_path, start):
    """The live Slurm test runs the README's `sacct`. Here a simulated log stands in for it."""
    log = tmp_path / "jobs.psv"
    log.write_text(sacct.history(simulate(60).jobs))
    examples = {args[0]: args for args in commands_of(ROOT / "README.md")}
    assert "runtime" in erelong(*examples["backtest"], cwd=tmp_path).stdout.lower()
    assert (tmp_path / "report.html").stat().st_size
    assert "sacct" in erelong(*examples["doctor"], cwd=tmp_path).stdout

    service = start("serve", log, "--state", tmp_path / "state", "--listen", "127.0.0.1:0").ready()
    asked = (shlex.split(line) for line in lines_of(ROOT / "README.md") if line.startswith("curl"))
    forecast, ranking = (service.request("POST", url.partition(":8642")[2], body)[1] for _, url, _, body in asked)
    assert forecast["runtime_seconds"]["p50"] > 0
    assert len(ranking["ranked"]) == 2
