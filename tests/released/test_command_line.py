"""The commands and flags of 0.1.0 are still there."""

import json
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import arrayproto as ap

PROJECT = Path(__file__).parents[2] / "pyproject.toml"

WORDS = {
    "": "--version run info cache",
    "run": "--device --profile --trace --log",
    "info": "info",
    "cache": "show clear",
}


def run_module(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def said_by_the_script(arguments, monkeypatch, capsys):
    """Call the console script's function as pip's launcher does."""
    main = pkgutil.resolve_name(
        tomllib.loads(PROJECT.read_text())["project"]["scripts"]["arrayproto"]
    )
    monkeypatch.setattr(sys, "argv", ["arrayproto", *arguments])
    with pytest.raises(SystemExit) as stop:
        sys.exit(main())
    assert not stop.value.code
    return capsys.readouterr().out


@pytest.mark.parametrize("command", WORDS)
def test_the_help_has_the_commands_and_flags(command, monkeypatch, capsys):
    said = said_by_the_script([*command.split(), "--help"], monkeypatch, capsys)
    assert set(WORDS[command].split()) <= set(re.findall(r"[-\w]+", said))


def test_the_version(monkeypatch, capsys):
    assert (
        said_by_the_script(["--version"], monkeypatch, capsys) == f"arrayproto {ap.__version__}\n"
    )


@pytest.mark.parametrize("action", [[], ["show"], ["clear"]])
def test_the_cache_command_names_the_folder(action, tmp_path, monkeypatch, capsys):
    with ap.config(cache_dir=tmp_path):
        assert str(tmp_path) in said_by_the_script(["cache", *action], monkeypatch, capsys)


def test_running_a_script_with_every_flag(tmp_path):
    script, trace = tmp_path / "script.py", tmp_path / "trace.json"
    script.write_text(
        "import sys, numpy as np\n"
        "x = np.ones(10**6)\n"
        "print(type(x).__name__, (x + 1).sum(), sys.argv[1:])\n"
        "sys.exit(3)\n"
    )
    flags = "--device", "cpu", "--profile", "--log", "--trace", trace
    done = run_module("arrayproto", "run", *flags, script, "--own")
    assert (done.returncode, done.stdout) == (3, "JITEnabledArray 2000000.0 ['--own']\n"), (
        done.stderr
    )
    assert "script.py" in done.stderr
    assert json.loads(trace.read_text())["traceEvents"]


def test_the_ledger_prints_its_page():
    done = run_module("arrayproto.ledger")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("# Coverage\n")
    assert "| `exp` | fused |" in done.stdout
