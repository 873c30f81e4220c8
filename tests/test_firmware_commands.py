"""`fixguard firmware build`, `flash` and `export`, and the exported library in other builds."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import fixguard, outside
from fixguard.model_file import DEFAULT_MODEL, checksum, load_model
from fixguard_cli.main import main
from fixguard_cli.options.firmware import BOARDS as OFFERED
from fixguard_codegen.firmware import image as building
from fixguard_codegen.firmware.boards import BOARDS
from fixguard_codegen.toolchain import (
    WARNINGS,
    read_image,
)
from generated import forbidden_imports
from guard_in_qemu import host_changes, ubx_frames
from guards import objects, takeover

JUDGED = (b"\x01\x06", b"\x01\x07", b"\x01\x35", b"\x02\x15")
# Takes the place of each flashing tool. The board's flash is a file, which WORN spoils.
TOOL = f"""#!{sys.executable}
import os, pathlib, sys
flash, words = pathlib.Path(os.environ["FLASH"]), " ".join(sys.argv[1:])
if "fixguard.bin" in words:
    flash.write_bytes(pathlib.Path("fixguard.bin").read_bytes().replace(b"G", os.environb[b"WORN"]))
if "read_back.bin" in words:
    pathlib.Path("read_back.bin").write_bytes(flash.read_bytes())
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a [board], {odd} $name")
    done = fixguard("firmware", "build", "--board", "stm32f405", "--out", folder)
    assert done.status == 0, done.err
    return folder, done.out


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project") / "fixguard"
    assert fixguard("firmware", "export", "--out", folder).status == 0
    return folder


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done


def test_the_image_is_within_its_budget(built):
    folder, printed = built
    record = json.loads((folder / "fixguard.json").read_text())
    assert (record["action"], record["model_sha256"]) == ("warn", checksum(load_model()))
    assert record["flash_bytes"] == (folder / "fixguard.bin").stat().st_size <= 48 * 1024
    static_bytes = read_image(folder / "fixguard.elf").static_ram_bytes
    assert static_bytes + 500 < record["ram_bytes"] <= 32 * 1024
    assert 200_000 < record["epoch_instructions"] <= 250_000
    assert all(f"{record[name]:,}" in printed for name in building.BUDGET)
    assert (folder / "fixguard.hex").read_text().startswith(":020000040800F2")
    assert list(BOARDS) == OFFERED


def test_an_image_over_its_budget_is_not_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(building.BUDGET, "flash_bytes", 20_000)
    monkeypatch.setattr(building, "compile_guard", lambda *_: objects("stm32f722"))  # For speed.
    out = tmp_path / "out"
    assert main(["firmware", "build", "--board", "stm32f722", "--out", str(out), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["fits_budget"] is False
    assert not out.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["build", "--crystal", "32", "--out"], "4 to 26 MHz"),
        (["build", "--mavlink-baud", "300", "--out"], "9600 to 921600"),
        (["export", "--out"], "holds other files"),
        (["flash"], "holds no image"),
        (["flash", "--probe", "x; shutdown"], "OpenOCD's interfaces"),
    ],
)
def test_mistakes_are_named(tmp_path, capsys, words, cause):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    assert main(["firmware", *words, str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("tool", ["openocd", "pyocd", "dfu-util"])
def test_flashing_is_verified(built, tool, tmp_path, monkeypatch, capfd):
    words, flash = ["firmware", "flash", str(built[0] / "fixguard.elf")], tmp_path / "flash"
    for name, value in {"PATH": tmp_path, "FLASH": flash, "WORN": "G"}.items():
        monkeypatch.setenv(name, str(value))
    assert main([*words, "--tool", tool]) == 2
    assert "is not installed" in capfd.readouterr().err
    (tmp_path / tool).write_text(TOOL)
    (tmp_path / tool).chmod(0o755)
    assert main([*words, "--dry-run"]) == 0
    assert capfd.readouterr().out.startswith(tool)
    assert not flash.exists()
    assert main(words) == 0
    assert flash.read_bytes() == (built[0] / "fixguard.bin").read_bytes()
    monkeypatch.setenv("WORN", "g")
    assert main(words) == 2
    assert "does not read back" in capfd.readouterr().err


def test_the_real_tools_know_our_words(built):
    """Neither is let near a board, in case one is plugged in."""

    def commands(tool):
        printed = fixguard("firmware", "flash", built[0], "--dry-run", "--tool", tool).out
        return [shlex.split(line) for line in printed.splitlines()]

    [openocd] = commands("openocd")
    steps = [f"help {step.split()[0]}" for step in openocd[-1].split(";")]
    run(*openocd[:-1], "; ".join([*steps, "shutdown"]))
    usage = run("dfu-util", "--help").stderr.decode()
    assert all(w in usage for words in commands("dfu-util") for w in words if w.startswith("--"))


@pytest.fixture(scope="module")
def app(library):
    """The minimal example, as a CMake project in C++."""
    project = library.parent
    (project / "main.cpp").write_text((library / "examples/minimal/minimal.c").read_text())
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app CXX)\nadd_subdirectory(fixguard)\n"
        "add_executable(app main.cpp)\ntarget_link_libraries(app fixguard::fixguard)\n"
        "target_compile_options(app PRIVATE -Wall -Wextra -Werror -pedantic)\n"
    )
    run("cmake", "-S", project, "-B", project / "build")
    run("cmake", "--build", project / "build")
    return project / "build/app"


def assert_judges_as_the_host(app, data):
    lines = subprocess.run(app, input=data, capture_output=True).stdout.decode().splitlines()
    told = [(int(line.split()[0]), line.split()[2]) for line in lines]
    expected = [change[:2] for change in host_changes(data)]
    assert told[: len(expected)] == expected
    assert [state for _, state in told[len(expected) :]] in ([], ["unknown"])
    return told


def test_the_library_gives_the_hosts_verdicts(app):
    assert assert_judges_as_the_host(app, takeover().data)[-1][1] == "spoofed"


def test_the_library_gives_the_hosts_verdicts_on_the_corpus(app, corpus):
    rows = [line.split("\t") for line in (corpus / "MANIFEST.tsv").read_text().splitlines()]
    recordings = [ubx_frames(corpus / row[0]) for row in rows if row[2:3] == ["ubx"]]
    judged = [frames for frames in recordings if any(f[2:4] in JUDGED for f in frames)]
    assert judged
    for frames in judged:
        assert_judges_as_the_host(app, b"".join(frames))


def test_exporting_again_replaces_only_the_library(library):
    (library / "src/fg_retired.c").write_text("#error")
    (library / "notes.txt").write_text("mine")
    assert main(["firmware", "export", "--out", str(library)]) == 0
    assert not (library / "src/fg_retired.c").exists()
    assert (library / "notes.txt").exists()
    assert json.loads((library / "library.json").read_text())["version"] == "0.2.2"


def test_a_model_of_ones_own_is_exported_as_training_measured_it(library, tmp_path):
    assert main(["firmware", "export", "--model", str(DEFAULT_MODEL), "--out", str(tmp_path)]) == 0
    assert "tuned for speed" in (tmp_path / "src/fg_model.h").read_text()
    assert "tuned for size" in (library / "src/fg_model.h").read_text()


def test_the_library_needs_no_heap_floats_or_libc_on_a_cortex_m0(library, tmp_path):
    """The images are the builds for the Cortex-M4 and M7."""
    assert not forbidden_imports(sorted(library.glob("src/*.c")), "cortex-m0plus", tmp_path)


def test_the_library_links_for_rv32(library, tmp_path):
    sources = [*library.glob("src/*.c"), library / "examples/minimal/minimal.c"]
    flags = ["-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs", "--oslib=semihost"]
    flags += [*WARNINGS, f"-I{library / 'src'}", "-Wl,--defsym=__flash_size=1M"]
    run("riscv64-unknown-elf-gcc", *flags, *sources, "-o", tmp_path / "minimal.elf")


def compile_like(build, model, library, *sources):
    """With the flags that an autopilot's own build gives one of its files."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if entry["file"].endswith(model))
    words = entry.get("arguments") or shlex.split(entry["command"])
    flags = [w for w in words if not w.endswith((model, ".o", ".d")) and w[:2] not in ("-o", "-M")]
    run(*flags, f"-I{library}/src", "-fsyntax-only", *sources, cwd=entry["directory"])


def test_the_px4_example_compiles_against_px4(library):
    source = library / "examples/px4/fixguard_main.cpp"
    compile_like(outside("FIXGUARD_PX4"), "navigator_main.cpp", library, source)
    compile_like(
        outside("FIXGUARD_PX4"),
        "crc.c",
        library,
        "-Wno-bad-function-cast",
        *library.glob("src/*.c"),
    )


def test_the_ardupilot_example_compiles_against_ardupilot(library):
    source = Path(library, "examples/ardupilot/AP_GPS_FixGuard.h")
    (user := library.parent / "user.cpp").write_text(f'#include "{source}"\nAP_GPS_FixGuard guard;')
    build = outside("FIXGUARD_ARDUPILOT") / "build/sitl"
    compile_like(build, "AP_GPS_UBLOX.cpp", library, user)
    compile_like(build, "lapi.c", library, *library.glob("src/*.c"))
