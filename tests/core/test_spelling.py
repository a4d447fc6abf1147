import pytest

import marginqp as mq
from marginqp.core.spelling import respelled


@pytest.mark.parametrize(
    ("content", "option", "argument", "remedy"),
    [
        ("a,b,y\n1,1,1\n2,,1\n3,3,-1\n", "--missing drop", "missing='drop'", {"missing": "drop"}),
        ("a,b,y\n1,u,1\n2,v,1\n3,w,-1\n", "--text one-hot", "text='one-hot'", {"text": "one-hot"}),
        ("a,y\n1,caf\xe9\n2,th\xe9\n", "--encoding cp1252", "encoding='cp1252'", {"encoding": "cp1252"}),
        ("a,y\n1,1.1\n2,2.3\n3,2.9\n4,4.2\n", "-f svr", "kind='regression'", {"kind": "regression"}),
        ("a,label\n1,u\n2,v\n3,w\n", "-f crammer_singer", "kind='multiclass'", {"kind": "multiclass"}),
    ],
)
def test_a_remedy_is_in_the_terms_of_the_caller(cli, tmp_path, content, option, argument, remedy):
    file = tmp_path / "data.csv"
    file.write_text(content, encoding="cp1252")
    message = cli("solve", file).err
    assert option in message and argument not in message
    with pytest.raises(mq.InputError) as error:
        mq.read(file)
    assert argument in str(error.value) and " --" not in str(error.value)
    assert mq.read(file, **remedy).n >= 2


def test_an_argument_becomes_an_option(cli, tmp_path):
    file = tmp_path / "data.csv"
    file.write_text("x,label\n1.5,no\n3.5,yes\n")
    assert "--time-limit must" in cli("solve", file, "--time-limit", -1).err
    assert "drop --kernel." in cli("solve", file, "-f", "l1", "--kernel", "rbf").err
    with pytest.raises(mq.InputError, match=r"^time_limit must"):
        mq.solve(mq.formulations.soft_margin(), mq.read(file), time_limit=-1)


def test_names_that_look_like_options_are_left_alone():
    message = "runs/a--label.csv: column '--drop' has '--na'. See --labels."
    assert respelled(message) == message
