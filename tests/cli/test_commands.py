import io
import pkgutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import marginqp as mq
from marginqp.cli import commands
from marginqp.core.tables import Table, show


@pytest.fixture
def points(tmp_path):
    file = tmp_path / "points.csv"
    file.write_text("x,label\n1.5,no\n3.5,yes\n0.5,no\n")
    return file


def test_solve(cli, points):
    run = cli("solve", points, "-C", 10, "--json")
    assert run.code == 0
    assert {name: run.json[name] for name in ("status", "n", "d")} == {"status": "optimal", "n": 3, "d": 1}
    assert run.json["objective"] == pytest.approx(0.5)
    assert "duality_gap" in cli("solve", points, "-f", "hinge", "-p", "lam=0.1").out


def test_an_answer_that_is_not_certified_exits_with_1(cli, points):
    run = cli("solve", points, "--backend", "subgradient")
    assert (run.code, "Not certified" in run.out) == (1, True)
    assert cli("check", points, "-f", "soft_margin", "-f", "squared_hinge").code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-C", 0], "C must be"),
        (["--backend", "nope"], "installed ones"),
        (["-f", "nope"], "soft_margin"),
        (["--gamma", 2], "no gamma"),
        (["-p", "C"], "NAME=VALUE"),
    ],
)
@pytest.mark.parametrize("command", ["solve", "check"])
def test_bad_input_exits_with_2(cli, points, command, arguments, cause):
    run = cli(command, points, *arguments)
    assert (run.code, run.out) == (2, "")
    assert cause in run.err


def test_labels_cannot_drive_the_terminal(cli, tmp_path):
    file = tmp_path / "labels.csv"
    file.write_text("x,label\n1.5,[bold]a\n3.5,\x1b[2Jb\n0.5,[bold]a\n")
    run = cli("solve", file)
    assert run.code == 0
    assert "\x1b" not in run.out + run.err


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "marginqp", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert "numpy" not in imports


def test_every_public_name_loads():
    assert [name for name in mq.__all__ if getattr(mq, name, None) is None] == []


def test_version(cli):
    assert cli("--version").out == f"marginqp {mq.__version__}\n"


def test_lists_take_commas(cli, points):
    run = cli("check", points, "-f", "soft_margin,dual", "-b", "osqp,scs")
    assert (run.code, "2 formulations certified by 4 solves" in run.out) == (0, True)
    run = cli("path", points, "-C", "1,2", "-C", 4, "--cv", 0, "--json")
    assert [point["C"] for point in run.json["points"]] == [1, 2, 4]
    run = cli("verify", "pinball", "-C", "1,2", "-p", "tau=0,1", "--data", points, "--instances", 0, "--json")
    tried = [
        (trial["parameters"]["C"], trial["parameters"]["tau"]) for trial in run.json["pairs"][0]["trials"]
    ]
    assert (run.code, tried) == (0, [(1, 0), (1, 1), (2, 0), (2, 1)])
    assert "-C takes numbers" in cli("path", points, "-C", "1,x").err


def test_one_formulation_is_no_test_of_a_derivation(cli, points):
    assert "only with itself" in cli("check", points, "-f", "dual", "-b", "osqp").err


@given(
    st.lists(st.lists(st.integers(1, 14), min_size=1, max_size=4), min_size=1, max_size=14),
    st.integers(30, 120),
)
@settings(max_examples=40)
def test_a_narrow_terminal_breaks_no_word(lengths, width):
    cells = [
        " ".join(letter * n for n in words) for letter, words in zip("abcdefghijklmn", lengths, strict=False)
    ]
    code = "import this\n" + "x + " * 40 + "x"
    page = io.StringIO()
    show(Console(file=page, width=width), Table("", ["#"] * len(cells), [cells], [code]))
    table, _, rest = page.getvalue().partition("import")
    assert set(table.replace("-", "").split()) == {"#", *" ".join(cells).split()}
    assert max(map(len, table.splitlines())) <= width
    assert "import" + rest == code + "\n"


def test_no_parameter_is_silently_overridden(cli, points, tmp_path):
    assert "Give C once" in cli("solve", points, "-C", 1, "-p", "C=2").err
    assert "varies C" in cli("path", points, "-p", "C=2").err
    own = tmp_path / "own.py"
    own.write_text("import marginqp as mq\n@mq.formulation\ndef plus(m, gamma=1): ...\n")
    assert "-p gamma=" in cli("solve", points, "-f", own, "--gamma", 2).err


def test_output_fits_a_page(cli, points, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    for arguments in (["solve", points, "--worked"], ["path", points, "--cv", 0], ["derive", "soft_margin"]):
        assert max(map(len, cli(*arguments).out.splitlines())) <= 100


def test_help_lists_every_command(cli):
    listed = cli("--help").out.split()
    assert [
        module.name for module in pkgutil.iter_modules(commands.__path__) if module.name not in listed
    ] == []
