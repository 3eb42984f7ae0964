import numpy as np
import pytest

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.packing import pack
from voxsieve_engine.models.catalog import SHIPPED_MODEL_PATH, open_model
from voxsieve_engine.models.model import MAGIC, Model
from voxsieve_engine.scoring.backend import Backend


def test_the_shipped_model_is_small_whole_and_calibrated(model):
    data = SHIPPED_MODEL_PATH.read_bytes()
    assert len(data) < 25e6
    assert model.to_bytes() == data
    assert set(model.backend.calibrations) == {"plda", "cosine"}
    assert model.kernel
    assert model.training


def test_the_fingerprint_covers_what_makes_voiceprints_and_not_their_scoring(model):
    parts = model.name, model.detector, model.extractor
    assert Model(*parts, model.kernel, Backend.create_identity(model.dim), None).fingerprint == model.fingerprint
    assert Model(*parts, None, model.backend, model.training).fingerprint != model.fingerprint


def test_damage_is_noticed():
    data = bytearray(SHIPPED_MODEL_PATH.read_bytes())
    with pytest.raises(ModelError, match="cut short"):
        Model.from_bytes(bytes(data[:-10]))
    data[len(data) // 3] ^= 1
    with pytest.raises(ModelError, match="damaged"):
        Model.from_bytes(bytes(data))


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ModelError, match=r"format 99 .* upgrade"):
        Model.from_bytes(MAGIC + pack({"format": 99}))


def test_arrays_of_objects_are_never_written():
    with pytest.raises(ValueError, match="allow_pickle"):
        pack(np.array([object()]))


@pytest.mark.parametrize("name", ["missing.vxm", "nowhere/model.onnx", "resnet"])
def test_a_mistyped_name_is_not_sent_to_a_hub(name):
    with pytest.raises(ModelError, match="No such file"):
        open_model(name)
