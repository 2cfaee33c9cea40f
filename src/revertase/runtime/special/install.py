"""Gives the JIT one of this package's functions."""

from revertase.host import scipy_exports
from revertase.runtime.exports import export
from revertase.runtime.install import once
from revertase.runtime.special import bessel, distributions, faddeeva
from revertase_passes.ir.intrinsics import BESIDE_SPECIAL


@once
def install_beside_special(name: str) -> object:
    scipy_exports.install()
    function = {**vars(bessel), **vars(distributions), **vars(faddeeva)}[name]
    return export({BESIDE_SPECIAL + name: function}, float)
