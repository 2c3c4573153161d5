"""The launchers, run on a tiny stand-in project that installs without a network."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import pathlib, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    with open("installs.txt", "a") as log:
        log.write("x")
    if pathlib.Path("broken").exists():
        raise SystemExit(1)
    name = "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
        wheel.writestr("adaptive_nv.py", "import sys; print(sys.argv[1:]); sys.exit(3)")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return name
"""


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "a checkout"
    shutil.copytree(Path(__file__).parents[2] / "scripts", root / "scripts")
    (root / "pyproject.toml").write_text(PYPROJECT)
    (root / "backend.py").write_text(BACKEND)
    return root


def test_the_demo_installs_once_again_after_a_change_and_afresh_after_a_failure(checkout):
    def demo():
        command = [sys.executable, checkout / "scripts/demo.py", "--json", "a b"]
        return subprocess.run(command, capture_output=True, text=True, cwd=checkout.parent)

    def installs():
        return len((checkout / "installs.txt").read_text())

    for _ in range(2):
        done = demo()
        assert (done.returncode, done.stdout.strip()) == (3, "['demo', '--json', 'a b']")
        assert installs() == 1

    (checkout / "pyproject.toml").write_text(PYPROJECT + "# changed\n")
    (checkout / "broken").touch()
    done = demo()
    assert (done.returncode, done.stdout, installs()) == (1, "", 2)
    assert "The install failed" in done.stderr

    (checkout / "broken").unlink()
    (leftover := checkout / ".venv-demo/half-written").touch()
    assert demo().returncode == 3
    assert installs() == 3
    assert not leftover.exists()
