from folders import write_sweep

from sfdist.cli import main


def tables(folder, settings):
    assert main(["report", str(write_sweep(folder, settings))]) == 0
    return [
        (folder / "report" / name).read_text().splitlines() for name in ("tasks.md", "tasks.tex")
    ]


def test_each_setting_has_a_column_for_its_own_choice_and_one_for_task(tmp_path):
    """A run's return is twice its last score. The interquartile mean of 2, 4, 6 and 40 is 5."""
    settings = {"a": [[0, 0, score] for score in (1, 2, 3, 20)], "b": [[0, 0, 4], [1]]}
    markdown, latex = tables(tmp_path, settings)
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in markdown[3:])
    assert heading[1:3] == ["a (trusted, 4 of 4 seeds)", "a (task, 4 of 4 seeds)"]
    assert heading[3] == "b (trusted, 1 of 2 seeds)"
    assert [row[0] for row in rows] == ["(1, 0)", "(-1, 1)", "mean"]
    assert all(row[1:] == ["5 [2, 40]"] * 2 + ["8"] * 2 for row in rows)
    assert r"mean & 5 {[}2, 40{]} & 5 {[}2, 40{]} & 8 & 8 \\" in latex


def test_a_settings_name_stays_text(tmp_path):
    markdown, latex = tables(tmp_path, {r"a|<b>_\input{x}%": [[0, 0, 1]]})
    assert markdown[3].startswith(r"| task | a\|\<b\>\_\\input{x}% (")
    assert r"a\textbar{}\textless{}b\textgreater{}\_\textbackslash{}input\{x\}\% (" in latex[4]
