"""Tables on the terminal."""

from rackslice._cli.output import echo_table


def test_users_text_stays_text(capsys):
    echo_table(["job", "n", "note"], [["007", "1e3", "\x1b[2J"], ["True", "1.50", "a\nb"]])
    echo_table(["job", "n"], [["\x01", ""]])
    echo_table(["job", "n"], [])
    assert capsys.readouterr().out.splitlines() == [
        "job      n     note",
        r"007    1e3  \x1b[2J",
        r"True  1.50     a\nb",
        "job   n",
        r"\x01",
        "job  n",
    ]
