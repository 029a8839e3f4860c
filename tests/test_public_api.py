import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_overloads, get_type_hints

import tkgc
from runners import api_reference
from tkgc.bench.suites import _SUITE_KEYS
from tkgc.data.options import ReadOptions
from tkgc.keywords import ReadKeywords, SettingKeywords, SuiteKeywords
from tkgc.ranking.task import TimeSettings
from tkgc.training.settings import TrainingSettings


def test_read_keywords_match_the_reading_options():
    assert set(get_type_hints(ReadKeywords)) == {field.name for field in dataclasses.fields(ReadOptions)}


def test_setting_keywords_match_the_settings():
    assert get_type_hints(SettingKeywords) == get_type_hints(TrainingSettings) | get_type_hints(TimeSettings)


def test_suite_keywords_match_the_keys_of_a_suite():
    assert set(get_type_hints(SuiteKeywords)) == {*_SUITE_KEYS, "epochs"}


def test_every_public_name_has_a_docstring_in_its_source():
    for name, value in api_reference.list_public_objects().items():
        # A dataclass or named tuple without a docstring gets its signature as one.
        assert value.__doc__ and not re.match(r"\w+\(", value.__doc__), name


def test_import_loads_no_heavy_library():
    script = "import sys, tkgc; assert 'train' in dir(tkgc); assert not {'numpy', 'pandas', 'torch'} & set(sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(Path(tkgc.__file__).parent.parent)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_docstring_sections_become_lists():
    docstring = "Summary.\n\nArgs:\n    data: First line\n        and second.\n    **options: More.\n\nEnd."
    expected = "Summary.\n\nArgs:\n\n- `data`: First line\n  and second.\n- `**options`: More.\n\nEnd."
    assert api_reference.format_docstring(docstring) == expected


def test_overloads_have_the_parameters_of_their_implementation():
    for function in (tkgc.train, tkgc.tune):
        *expected, _ = inspect.signature(function).parameters.values()
        overloads = get_overloads(function)
        assert len(overloads) == 2
        for overload in overloads:
            *actual, _ = inspect.signature(overload).parameters.values()
            assert actual == expected
