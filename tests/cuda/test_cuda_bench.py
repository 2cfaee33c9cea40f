"""The GPU benchmark runs at a tiny size, where its gradients must agree with the peers'."""

from importlib.util import find_spec

import cuda_support  # noqa: F401
import pytest


def test_every_case_agrees_with_the_peers(gpu, capsys, monkeypatch):
    from bench import cuda, timing

    if not any(map(find_spec, cuda.PEERS)):
        pytest.skip("needs torch or jax")
    monkeypatch.setattr(timing, "BURST_SECONDS", 1e-9)
    monkeypatch.setattr(timing, "MIN_ROUNDS", 1)
    assert cuda.main(["--tiny", "--seconds", "0"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["scatter", "stencil", "n_body", "matrix_product"]
