"""An interrupted fit resumes to the result of an unbroken one, and does not repeat its work."""

import signal
import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import stickbreak as sb
from stickbreak.cli import commands, main
from stickbreak.io import checkpoints
from stickbreak.models import HDP, LDA, DPMixture, IndianBuffet, LinearChainCRF
from support import themed_texts, toy_sentences, two_blobs


def level(data):
    numpyro.sample("obs", dist.Normal(numpyro.sample("mean", dist.Normal())), obs=data)


FITS = {
    "blocked chains": (DPMixture(), two_blobs(), sb.Gibbs(2, 100, 20)),
    "conjugate guide": (DPMixture(), two_blobs(), sb.SVI(draws=20, restarts=1)),
    "topic chains": (HDP(), themed_texts(), sb.Gibbs(1, 80, 0)),
    "topic guide": (LDA(3), themed_texts(), sb.SVI(steps=30, draws=20, restarts=1)),
    "swept chains": (IndianBuffet(), two_blobs(20), sb.Gibbs(1, 200, 0)),
    "L-BFGS": (LinearChainCRF(scale=1.0), toy_sentences(), sb.MAP(20)),
    "tagger's guide": (LinearChainCRF(scale=1.0), toy_sentences(), sb.SVI(steps=1000, draws=20, restarts=1)),
    "own NUTS": (level, np.arange(5.0), sb.NUTS(1, 100, 20)),
    "autoguide": (level, np.arange(5.0), sb.SVI(steps=1000, draws=20, restarts=1)),
}


def assert_same(fit, other):
    ours, theirs = (vars(one.run.posterior) for one in (fit, other))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.fixture
def writes(monkeypatch):
    """Counts the checkpoints written, and interrupts after `left` more."""
    write, seen = checkpoints._Folder.write, {"count": 0, "left": np.inf}

    def counted(*arguments):
        if seen["left"] <= 0:
            raise KeyboardInterrupt
        write(*arguments)
        seen.update(count=seen["count"] + 1, left=seen["left"] - 1)

    monkeypatch.setattr(checkpoints._Folder, "write", counted)
    return seen


@pytest.mark.parametrize("name", FITS)
def test_every_long_loop_resumes(name, writes, tmp_path):
    fit = partial(sb.fit, *FITS[name], checkpoint=sb.Checkpoints(tmp_path / "saved", seconds=0))
    unbroken, whole = fit(), writes["count"]
    writes.update(count=0, left=max(2, whole * 2 // 3))
    with pytest.raises(KeyboardInterrupt):
        fit()
    writes["left"] = np.inf
    assert_same(fit(), unbroken)
    assert writes["count"] == whole
    assert not (tmp_path / "saved").exists()
    assert_same(sb.fit(*FITS[name]), unbroken)


def test_damaged_and_foreign_checkpoints_are_not_used(tmp_path, capsys):
    (model, data, method), folder = FITS["own NUTS"], sb.Checkpoints(tmp_path, seconds=0, keep=True)
    (tmp_path / "fit-notes.txt").write_text("mine")
    first = sb.fit(model, data, method, checkpoint=folder)

    def changed(data):
        level(data + 1)

    changed.__name__ = level.__name__
    assert_same(sb.fit(changed, data, method, checkpoint=folder), sb.fit(changed, data, method))
    for file in tmp_path.glob("*/*.npz"):
        file.write_bytes(file.read_bytes()[:200])
    assert_same(sb.fit(model, data, method, checkpoint=folder), first)
    assert "Resuming" not in capsys.readouterr().err
    folder.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["fit-notes.txt"]
    with pytest.raises(sb.InputError, match="not a folder"):
        sb.fit(model, data, checkpoint=tmp_path / "fit-notes.txt")


def test_a_full_disk_does_not_end_the_fit(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", full)
    with pytest.warns(UserWarning, match="without a checkpoint"):
        assert_same(sb.fit(*FITS["L-BFGS"], checkpoint=sb.Checkpoints(tmp_path, 0)), sb.fit(*FITS["L-BFGS"]))


def test_a_killed_command_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(themed_texts()))
    words = "fit lda texts.txt --topics 3 --method gibbs --chains 1 --warmup 0 --draws 600 --json -o".split()  # noqa: SIM905
    script = "from functools import partial; from stickbreak.cli import commands as c, main\n"
    script += f"c.Checkpoints = partial(c.Checkpoints, seconds=0); main({[*words, 'out.nc']})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not list(tmp_path.glob("out.nc.checkpoint/*/[!.]*.npz")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    monkeypatch.setattr(commands, "_keep_compiled_code", lambda: None)
    main([*words, "out.nc"])
    assert "Resuming" in capsys.readouterr().err
    main([*words, "unbroken.nc"])
    assert_same(sb.load("out.nc"), sb.load("unbroken.nc"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.nc", "texts.txt", "unbroken.nc"]
