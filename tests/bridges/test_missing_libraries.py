"""A bridge whose library is absent says what to install."""

import runpy
import sys
from pathlib import Path

import pytest

import revertase


@pytest.mark.parametrize(
    ("library", "extra"), [("torch", "torch"), ("jax", "jax"), ("pytensor", "pymc")]
)
def test_the_message_says_what_to_install(library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {extra}"):
        runpy.run_path(str(Path(revertase.__file__).with_name(library) / "__init__.py"))
