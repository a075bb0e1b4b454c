"""The advice in a message works when it is pasted, into Python or into a shell."""

import re
import shlex

import click
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxcomp as jc
from jaxcomp._cli import main, source
from jaxcomp.experiments._tables import checked

ADVISED = {
    "missing": ("x,y\n1,5\n2,<1\n3,7\n", "[5.0, nan, 7.0]"),
    "dayfirst": ("d,y\n05/04/2020,2\n03/04/2020,1\n06/04/2020,3\n", "[1.0, 2.0, 3.0]"),
    "decimal": ("x;y\n1;1.234\n2;2.345\n3;1.100\n", "[1.234, 2.345, 1.1]"),
    "id": (
        "my shop,x,v\n" + "".join(f"{s},{i},{i}\n" for s in "ab" for i in "123"),
        "[[1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]",
    ),
}


@click.command()
@source.options
def show(**given):
    click.echo(source.dataset(given).y.tolist())


@pytest.mark.parametrize("keyword", ADVISED)
def test_advice_can_be_pasted(keyword, tmp_path):
    content, expected = ADVISED[keyword]
    (path := tmp_path / "a.csv").write_text(content)
    refusal = CliRunner().invoke(main, ["search", str(path)]).stderr
    flag = re.search(rf"--{keyword}(?! or)( '.*?'| \S+)?|--{keyword}", refusal)[0]
    assert CliRunner().invoke(show, [str(path), *shlex.split(flag)]).stdout.strip() == expected
    with pytest.raises(ValueError) as error:
        jc.read(path)
    argument = re.search(rf"{keyword}=('.*?'|\w+)", str(error.value))[0]
    assert str(jc.read(path, **eval(f"dict({argument})")).y.tolist()) == expected


def test_tables_of_experiments_name_the_keyword():
    with pytest.raises(ValueError, match="decimal=','"):
        checked(pd.DataFrame({"x": ["1,5"]}), {"x": float}, "responses")
