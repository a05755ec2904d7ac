import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import stickbreak as sb
from stickbreak import models
from stickbreak.io import specs


@pytest.fixture
def saved(svi, tmp_path):
    return svi.save(tmp_path / "fit.nc")


def test_a_new_process_predicts_the_same(saved, svi):
    script = """
import sys, stickbreak as sb
fit = sb.load(sys.argv[1])
print([fit.log_predictive(fit.values).tolist(), fit.predict(fit.values).tolist()])
"""
    printed = subprocess.run([sys.executable, "-c", script, saved], check=True, capture_output=True).stdout
    assert json.loads(printed) == [svi.log_predictive(svi.values).tolist(), svi.predict(svi.values).tolist()]


@pytest.mark.parametrize("method", [sb.Gibbs(2, 30, 10), sb.SVI(draws=30)])
def test_a_loaded_fit_is_whole_and_draws_on_as_the_original_does(blobs, method, tmp_path):
    fit = sb.fit(models.DPMixture(), blobs, method)
    loaded = sb.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.idata.equals(fit.idata)
    assert loaded.clusters().equals(fit.clusters())
    assert (repr(loaded), loaded.info, loaded.schema) == (repr(fit), fit.info, fit.schema)
    assert loaded.extend().summary().equals(fit.extend().summary())
    assert loaded.idata.posterior.sizes["draw"] == 60


def test_format_1_still_opens():
    fit = sb.load(Path(__file__).parent / "saved" / "mixture-1.nc")
    expected = json.loads((Path(__file__).parent / "saved" / "mixture-1.json").read_text())
    assert fit.labels.tolist() == expected["labels"]
    np.testing.assert_allclose(fit.log_predictive(fit.schema.decode(fit.values)), expected["log_predictive"])


def test_models_survive_json():
    family = models.Product(
        {("a", "b"): models.StudentT(scale=np.eye(2), df=3), "c": models.Categorical(0.5), "d": models.Poisson()}
    )
    model = models.DPMixture(family, dist.LogNormal(0.5, 2.0), 0.1, 9)
    assert repr(specs.decode(json.loads(json.dumps(specs.encode(model))))) == repr(model)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_save_leaves_the_earlier_file(saved, svi, monkeypatch, failure):
    earlier = saved.read_bytes()

    def fail(self, path, **_):
        path.write_bytes(b"half")
        raise failure

    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    for path in (saved, saved.with_name("new.nc")):
        with pytest.raises(failure):
            svi.save(path)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == earlier


def test_damaged_and_foreign_files_are_refused(saved):
    whole, other = saved.read_bytes(), saved.with_name("other.nc")
    middle = len(whole) // 2
    for content in (b"", b"a,b\n1,2\n", whole[:middle], whole[:middle] + bytes(20_000) + whole[middle + 20_000 :]):
        other.write_bytes(content)
        with pytest.raises(sb.InputError, match="not a stickbreak fit"):
            sb.load(other)
    xr.Dataset({"x": [1]}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(sb.InputError, match="not a stickbreak fit"):
        sb.load(other)


def test_a_file_cannot_name_code_or_come_from_the_future(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["stickbreak"] = file.attrs["stickbreak"].replace('"type": "Gaussian"', '"type": "builtins.print"')
    with pytest.raises(sb.InputError, match="not a stickbreak fit"):
        sb.load(saved)
    with h5py.File(saved, "r+") as file:
        file.attrs["stickbreak_format"] = 99
    with pytest.raises(sb.InputError, match="newer stickbreak"):
        sb.load(saved)
