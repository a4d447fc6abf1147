import io
import sys

import pytest

import marginqp as mq
from marginqp.cli import main
from marginqp.formulations import soft_margin


@pytest.fixture(params=["ascii", "cp1252", "cp932", "utf-8"])
def console(request):
    return io.TextIOWrapper(io.BytesIO(), encoding=request.param, write_through=True)


def shows_the_labels(console):
    """Each as it is where the encoding has it, and otherwise escaped."""
    printed = console.buffer.getvalue()
    return all(label.encode(console.encoding, "backslashreplace") in printed for label in ("猫", "é"))


def test_printing_results(console, monkeypatch):
    monkeypatch.setattr(sys, "stdout", console)
    print(mq.solve(soft_margin(), mq.demo_data()))
    assert console.buffer.getvalue().isascii()
    data = mq.Dataset([[0.0], [1.0], [3.0], [4.0]], ["猫", "猫", "é", "é"])
    print(data, mq.solve(soft_margin(), data))
    assert shows_the_labels(console)


def test_the_command_line(console, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", console)
    (file := tmp_path / "pets.csv").write_text("x,kind\n0,猫\n1,猫\n3,é\n4,é\n", encoding="utf-8")
    for arguments in ["solve", str(file), "--test", str(file)], ["solve", "--help"]:
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        assert stop.value.code == 0
    assert shows_the_labels(console)
