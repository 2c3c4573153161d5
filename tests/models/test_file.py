import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from adaptive_nv import Whitebox, load_model
from adaptive_nv.errors import InputError
from adaptive_nv.models.file import MAX_BYTES, model_from_bytes, model_to_bytes, save_model

FORMAT_1 = Path(__file__).with_name("format-1.model")


def members():
    with zipfile.ZipFile(FORMAT_1) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(changes):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in (members() | changes).items():
            if member is not None:
                archive.writestr(name, member)
    return content.getvalue()


def metadata(model=(), **changes):
    fields = json.loads(members()["metadata.json"])
    return {"metadata.json": json.dumps(fields | {"model": fields["model"] | dict(model)} | changes)}


def array(values):
    np.save(content := io.BytesIO(), values)
    return {"modes.npy": content.getvalue()}


def test_a_format_1_file_opens_and_means_what_it_did():
    model = load_model(FORMAT_1)
    z = model.expectation([0.1e-6, 1e-6, 3e-6], [0.0, 1.0, 4.0], [1e6, 5e6, 9e6], {"temperature_c": 26.5})
    assert z == pytest.approx([-0.39356, 0.609253, -0.488419], abs=1e-5)
    assert np.linalg.norm(model.error_modes(3e-6, 5e6)) == pytest.approx(0.0014788, rel=1e-3)


def test_a_model_survives_the_round_trip(tmp_path):
    save_model(Whitebox(2e-6, 30e-9), tmp_path / "a.model")
    assert load_model(tmp_path / "a.model") == Whitebox(2e-6, 30e-9)
    content = model_to_bytes(load_model(FORMAT_1))
    assert model_to_bytes(model_from_bytes(content)) == content


DAMAGE = {
    "no graph": ({"model.tflite": None}, "model.tflite"),
    "half a graph": ({"model.tflite": members()["model.tflite"][:2000]}, "damaged"),
    "no metadata": ({"metadata.json": None}, "metadata.json"),
    "broken metadata": ({"metadata.json": "{"}, "damaged"),
    "later format": (metadata(format_version=2), "upgrade"),
    "unknown kind": (metadata(kind="os:system"), "unknown kind"),
    "text for a number": (metadata({"delay_s": "soon"}), "delay_s"),
    "not a number": (metadata({"noise_z": float("nan")}), "noise_z"),
    "empty range": (metadata({"tau_range_s": [1, 0]}), "range is empty"),
    "other inputs": (metadata({"env_inputs": {}}), "does not match"),
    "pickled array": (array(np.array([{}], object)), "allow_pickle"),
    "infinite array": (array(np.full((2, 2, 2), np.inf)), "not finite"),
    "flat array": (array(np.zeros(4)), "shape"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named(name):
    changes, cause = DAMAGE[name]
    with pytest.raises(InputError, match=f"nv.model .*{cause}"):
        model_from_bytes(zipped(changes), "nv.model")


def test_a_cut_or_corrupted_file_is_refused():
    content = FORMAT_1.read_bytes()
    for place in np.linspace(100, len(content) - 1000, 20).astype(int).tolist():
        for damaged in (content[:place], content[:place] + bytes(64) + content[place + 64 :]):
            with pytest.raises(InputError, match="damaged"):
                model_from_bytes(damaged)


def test_a_file_that_unpacks_to_too_much_is_refused():
    with pytest.raises(InputError, match="MiB"):
        model_from_bytes(zipped({"padding": bytes(MAX_BYTES)}))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.model"):
        load_model(tmp_path / "absent.model")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    model, path = load_model(FORMAT_1), tmp_path / "nv.model"
    path.write_text("precious")
    model.noise_z = float("nan")
    with pytest.raises(ValueError, match="JSON"):
        save_model(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
