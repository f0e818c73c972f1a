import pytest
from processes import wait_until

from sfdist.tracking.console import ProgressDisplay, heartbeat, say


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_rate_score_and_time_left(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    display = ProgressDisplay(total_steps=10_000)
    display.show({"env_steps": 1000, "wall_s": 10, "system/steps_per_s": 100})
    display.show({"env_steps": 1000, "wall_s": 10, "eval/return": 2, "eval/score": 0.5})
    display.close()
    shown = capsys.readouterr().out
    assert "1,000/10,000 steps  100/s  score 50.0%  0:01:30 left" in shown
    assert ("━" in shown) == ("\x1b" in shown) == is_terminal


def test_users_text_is_not_markup(capsys):
    say("/runs/[bold]:smile:[/x]")
    assert capsys.readouterr().out == "/runs/[bold]:smile:[/x]\n"


def test_a_score_says_how_old_its_agent_was(capsys):
    row = {"env_steps": 900, "wall_s": 1, "eval/return": 2, "eval/score": 0.5}
    ProgressDisplay(total_steps=1000).show(row | {"snapshot_steps": 700})
    assert "score 50.0% at step 700" in capsys.readouterr().out


def test_silent_work_gets_a_line(capsys, monkeypatch):
    monkeypatch.setattr("sfdist.tracking.console.SECONDS_BETWEEN_LINES", 0.01)
    with heartbeat():
        assert wait_until(lambda: "Still working" in capsys.readouterr().out)
