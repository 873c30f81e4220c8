"""The manual against the product: its commands, links and settings, and the way imports run."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fixguard_cli.main import build_parser
from fixguard_companion.config import KEYS
from fixguard_hil.rig.suite import load_suite
from fixguard_hil.scenario_file import BUILT_IN, load_scenario
from regenerate import NAMES, PAGE, SECTION, regenerate_all

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAY_IMPORT = {
    "detect": set(),
    "codegen": {"fixguard"},
    "train": {"fixguard", "fixguard_codegen"},
    "companion": {"fixguard"},
    "hil": {"fixguard", "fixguard_companion"},
}


def blocks(name, language):
    text = (ROOT / "docs" / name).read_text() if isinstance(name, str) else name.read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


@pytest.mark.parametrize(
    ("guide", "made", "alarms"),
    [
        ("operator.md", "report.html", 1),
        ("integrator.md", "generated/model.h", 0),
        ("tester.md", "results.xml", 1),
    ],
)
def test_guide_runs_as_written(guide, made, alarms, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ["bash", "-euc", "\n".join(blocks(guide, "sh"))]
    done = subprocess.run(
        script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / made).is_file()
    assert done.stdout.count("exit status 1: an alarm") == alarms
    assert "exit status 2" not in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_need_a_vehicle_or_data_at_least_parse(page):
    for block in blocks(page, "sh"):
        for line in re.findall(
            r"(?:^|bin/|\| )fixguard ([^|>#\n]*)", block.replace("\\\n", ""), re.M
        ):
            assert build_parser().parse_args(shlex.split(line)).command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{name}#{anchor}"


def test_examples_of_files_open(tmp_path):
    (tmp_path / "my-attack.toml").write_text(blocks("scenarios.md", "toml")[0])
    assert load_scenario(tmp_path / "my-attack.toml").attack.start_s == 60
    (tmp_path / "suite.toml").write_text(blocks("rig.md", "toml")[0])
    assert len(load_suite(str(tmp_path / "suite.toml"))) == 8


def test_every_setting_and_scenario_is_in_the_manual():
    settings = (ROOT / "docs" / "configuration.md").read_text()
    assert sorted(re.findall(r"^\| `(\w+)`", settings, re.M)) == sorted(KEYS)
    scenarios = (ROOT / "docs" / "scenarios.md").read_text()
    assert [name for name in BUILT_IN if f"{name.removeprefix('texbat-')}`" not in scenarios] == []


def test_every_benchmark_has_one_section_and_a_turn():
    scripts = [path for path in (ROOT / "bench").glob("*.py") if "__main__" in path.read_text()]
    names = sorted(path.stem for path in scripts if path.stem != "regenerate")
    text = PAGE.read_text()
    assert sorted(name for name, _ in SECTION.findall(text)) == names == sorted(NAMES)
    assert text.count("<!--") == 2 * len(names)


def test_only_a_benchmark_that_ends_well_changes_its_section(tmp_path, capfd):
    scripts = {
        "crashes": "print('half a table'); 1 / 0",
        "silent": "",
        "unclosed": "print('new')",
        "lacking": "import sys; print('half a table'); sys.exit(77)",
        "works": r"print('| µs | \\1 |')",
    }
    for name, code in scripts.items():
        (tmp_path / f"{name}.py").write_text(code)
    page = tmp_path / "page.md"
    old = "".join(f"Prose.\n<!-- bench/{n}.py -->\nold {n}\n<!-- end -->\n" for n in scripts)
    page.write_text(old := old.replace("old unclosed\n<!-- end -->\n", ""))

    assert regenerate_all([(2, [tmp_path / f"{name}.py" for name in scripts])], page) == 1
    new = old.replace("old works\n", "\n| µs | \\1 |\n\n")
    assert page.read_text() == new
    assert "left as they were: crashes.py, silent.py, unclosed.py\n" in capfd.readouterr().err

    assert regenerate_all([(1, [tmp_path / "lacking.py", tmp_path / "works.py"])], page) == 0
    assert page.read_text() == new


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    [package] = (ROOT / folder).iterdir()
    imported = set()
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
            elif isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
    ours = {name for name in imported if name.startswith("fixguard")}
    assert ours - {package.name} == MAY_IMPORT[folder]
