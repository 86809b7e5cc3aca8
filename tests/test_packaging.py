"""A wheel, and an install from git, each train from an empty directory."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, read_results

pytestmark = pytest.mark.slow

PIP = sys.executable, "-m", "pip", "--quiet"


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains(route, tmp_path):
    source, site, empty = tmp_path / "source", tmp_path / "site", tmp_path / "empty"
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listing.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    if route == "wheel":
        run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir=dist", source)
        (requirement,) = tmp_path.glob("dist/hydra_rlkit-*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        for step in (["init", "--quiet"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
            run("git", *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*PIP, "install", "--no-deps", "--no-build-isolation", f"--target={site}", requirement)

    # -S keeps the editable install of the checkout out of reach. The dependencies stay.
    dependencies = [path for path in sys.path if path.endswith("site-packages")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *dependencies])}
    empty.mkdir()
    arguments = "+experiment=cartpole", "stop.iterations=2", "tracking.enabled=false"
    run(sys.executable, "-S", "-m", "rlkit", *arguments, "hydra.run.dir=run", cwd=empty, env=env)
    assert len(read_results(empty / "run")) == 2
    shipped = {path.relative_to(ROOT) for path in [*ROOT.glob("rlkit/**/*.py")]}
    assert shipped <= {path.relative_to(site) for path in site.rglob("*.py")}
