"""Stored records do not depend on the names of Python classes and fields."""

import json
import shutil
from dataclasses import dataclass, fields, is_dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from heldout import UserError
from heldout.runtime import serialization
from heldout.runtime.inference.model import ServingModel
from heldout.runtime.records import Dataset, FinalResult, SchemeResult
from heldout.runtime.serialization import Record
from support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
RECORD_TYPES = {"data": Dataset, "final": FinalResult, "model": ServingModel, "result": SchemeResult}


@pytest.fixture(scope="module")
def records_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("records")
    shutil.unpack_archive(FIXTURES / "records-format-2.tar.xz", directory, filter="data")
    return directory


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, apart from further keys in its dictionaries."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    else:
        assert actual == expected


def test_every_field_of_format_2_survives_loading_and_saving(records_directory, tmp_path):
    paths = sorted(records_directory.rglob("*.safetensors"))
    assert len(paths) == 54
    for path in paths:
        record = serialization.load_record(RECORD_TYPES[path.stem.partition("-")[0]], path)
        serialization.save_record(record, copy := tmp_path / "copy.safetensors")
        assert_contains(serialization.read_header(copy) | {"format": 2}, serialization.read_header(path))
        arrays = load_file(copy)
        for key, expected in load_file(path).items():
            np.testing.assert_array_equal(arrays[key], expected, f"{path}: {key}")


def test_every_model_of_format_2_predicts_as_it_did(records_directory):
    paths = sorted(records_directory.rglob("model.safetensors"))
    assert len(paths) == 13
    for path in paths:
        predicted = serialization.load_record(ServingModel, path).predict_frame(pd.read_csv(path.with_name("rows.csv")))
        expected = pd.read_csv(path.with_name("expected.csv"), dtype={"outside_range": object}).fillna(
            {"outside_range": ""}
        )
        pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, rtol=1e-4)


def find_subclasses(base):
    return {cls for child in base.__subclasses__() for cls in (child, *find_subclasses(child))}


def test_tags_and_keys_are_those_of_the_current_format():
    """A failure means that a name in users' files would change. Keep the old key, or add a format."""
    classes = [cls for cls in find_subclasses(Record) if is_dataclass(cls) and cls.__module__.startswith("heldout.")]
    actual = [
        " ".join(
            [cls.storage_tag or "-", *sorted(serialization.get_storage_key(cls, field.name) for field in fields(cls))]
        )
        for cls in classes
    ]
    assert sorted(actual) == (FIXTURES / "storage-keys.txt").read_text().splitlines()


@dataclass(frozen=True)
class Label(Record):
    text: str = ""


@dataclass(frozen=True)
class Sample(Record):
    values: np.ndarray
    label: Label


@dataclass(frozen=True)
class RenamedLabel(Record):
    storage_keys: ClassVar = {"caption": "text"}

    caption: str = ""


@dataclass(frozen=True)
class RenamedSample(Record):
    storage_keys: ClassVar = {"array": "values"}

    array: np.ndarray
    label: RenamedLabel


def test_a_renamed_field_keeps_its_key(tmp_path):
    serialization.save_record(Sample(np.arange(3), Label("a")), path := tmp_path / "sample.safetensors")
    renamed = serialization.load_record(RenamedSample, path)
    assert (renamed.array.tolist(), renamed.label.caption) == ([0, 1, 2], "a")
    assert serialization.to_bytes(renamed) == path.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"weight": 2}, "field 'weight'"), ({"label": {"font": "x"}}, "field 'font'"), ({"@": "a.B"}, "class 'a.B'")],
)
def test_an_unknown_key_or_tag_is_an_error(change, message, tmp_path):
    header = {"format": serialization.FORMAT_VERSION, "label": {}} | change
    save_file({"values": np.arange(3)}, path := tmp_path / "sample.safetensors", {"heldout": json.dumps(header)})
    with pytest.raises(UserError, match=message):
        serialization.load_record(Sample, path)
