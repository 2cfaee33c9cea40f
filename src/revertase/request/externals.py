"""What the external functions in Numba's output do. Any that is not listed has no role."""

from collections.abc import Collection

from revertase.host.abi import GENERATORS, LIST_HEADER
from revertase.runtime.containers.install import install_container_runtime
from revertase_passes.marks import parallel as marks
from revertase_passes.request import External, Role

_ALLOCATORS = ("alloc", "alloc_safe", "alloc_aligned", "alloc_safe_aligned")
_INERT = External(Role.INERT)
CONTAINED = ("NRT_", "numba_")  # Numba's helpers, which write only what they are given

_RUNTIME = {
    **{f"NRT_MemInfo_{name}": External(Role.ALLOCATE, size=0) for name in _ALLOCATORS},
    "NRT_MemInfo_data_fast": External(Role.PAYLOAD),
    "NRT_MemInfo_data": External(Role.PAYLOAD),
    "NRT_incref": External(Role.RETAIN),
    "NRT_decref": External(Role.RELEASE),
    "numba_attempt_nocopy_reshape": External(Role.INERT, writes=(5,)),  # the new strides
    **dict.fromkeys(GENERATORS, _INERT),
    "numba_rnd_shuffle": External(Role.INERT, writes=(0,)),
    "numba_rnd_init": External(Role.INERT, writes=(0,)),
    "numba_poisson_ptrs": External(Role.INERT, writes=(0,)),
    "numba_gettyperecord": External(Role.INERT, writes=(1, 2, 3, 4, 5, 6)),
    "numba_get_PyUnicode_ExtendedCase": _INERT,
    "numba_fatal_error": _INERT,
    "Py_FatalError": _INERT,
    "numba_gil_ensure": External(Role.INERT, writes=(0,)),
    "numba_gil_release": _INERT,
    "printf": _INERT,
    "get_num_threads": _INERT,
    **dict.fromkeys(marks.MARKERS, _INERT),
}

_RESHAPE = External(Role.RESHAPE)
_DISCARD = "revertase_handle_discard"

# Those named `revertase_` are in `runtime/containers`. A set is allocated as a list is, and its
# header is longer.
_CONTAINERS = {
    "NRT_MemInfo_alloc_dtor": External(Role.ALLOCATE, discard=_DISCARD),
    "NRT_MemInfo_alloc_dtor_safe": External(Role.ALLOCATE, discard=_DISCARD),
    _DISCARD: External(Role.RELEASE),
    "NRT_MemInfo_new_varsize": External(Role.ALLOCATE, prefix=LIST_HEADER),
    "NRT_MemInfo_new_varsize_dtor": External(Role.ALLOCATE, prefix=LIST_HEADER, discard=_DISCARD),
    "revertase_varsize_resize": External(Role.RESHAPE, shadow="revertase_varsize_grow"),
    "revertase_varsize_grow": _RESHAPE,
    "revertase_list_new": External(Role.CREATE, discard="revertase_list_discard"),
    "revertase_list_discard": _INERT,
    "revertase_list_resize": _RESHAPE,
    "numba_list_base_ptr": External(Role.PAYLOAD),
    "numba_list_allocated": _INERT,
    "revertase_dict_new": External(Role.CREATE, discard="revertase_dict_discard"),
    "revertase_dict_discard": _INERT,
    "revertase_dict_add": _RESHAPE,
    "revertase_dict_remove": _RESHAPE,
    "revertase_dict_entries": External(Role.PAYLOAD),
    "revertase_dict_find": _INERT,
    "revertase_dict_count": _INERT,
    "revertase_dict_key": _INERT,
    "revertase_dict_last": _INERT,
    "revertase_dict_next": External(Role.INERT, writes=(0,)),
    "numba_dict_iter": External(Role.INERT, writes=(0,)),
    "numba_dict_length": _INERT,
    "revertase_ranges_open": External(Role.INERT, writes=(0,)),
    "revertase_ranges_add": External(Role.INERT, writes=(0,)),
    "revertase_ranges_meet": External(Role.INERT, writes=(0,)),
}

# What `print` and exceptions use to turn native values into Python objects, and to show them.
BOXING = frozenset(
    """
    NRT_adapt_ndarray_to_python_acqref NRT_meminfo_as_pyobject numba_unpickle numba_recreate_record
    numba_create_np_datetime numba_create_np_timedelta PyBool_FromLong PyBytes_FromStringAndSize
    PyComplex_FromDoubles PyErr_Clear PyErr_Occurred PyErr_SetString PyErr_WriteUnraisable
    PyFloat_FromDouble PyImport_ImportModule PyList_GetItem PyList_New PyList_SetItem PyList_Size
    PyLong_FromLong PyLong_FromLongLong PyLong_FromSsize_t PyLong_FromUnsignedLongLong
    PyObject_Call PyObject_CallFunctionObjArgs PyObject_GetAttrString PyObject_Hash PyObject_Str
    PySet_Add PySet_New PySlice_New PySys_FormatStdout PySys_WriteStdout PyTuple_New PyTuple_Pack
    PyTuple_SetItem PyUnicode_AsUTF8 PyUnicode_FromKindAndData PyUnicode_FromString Py_DecRef
    Py_IncRef
    """.split()  # noqa: SIM905
)
SHOWING = frozenset({"printf", "PySys_FormatStdout", "PySys_WriteStdout"})

# With any of these, a float that was boxed might come back, having silently lost its derivative.
UNBOXING = frozenset(
    """
    NRT_adapt_buffer_from_python NRT_adapt_ndarray_from_python NRT_meminfo_from_pyobject
    numba_adapt_ndarray numba_complex_adaptor numba_extract_record_data PyComplex_ImagAsDouble
    PyComplex_RealAsDouble PyFloat_AsDouble PyNumber_Float
    """.split()  # noqa: SIM905
)

_LIBM = {
    "gamma": "tgamma",
    "lgamma": "lgamma",
    "erf": "erf",
    "erfc": "erfc",
    "frexp": "frexp",
    "ldexp": "ldexp",
    "nextafter": "nextafter",
    "fixed_fmod": "fmod",
}
_ALIASES = {f"numba_{ours}{f}": f"{libm}{f}" for ours, libm in _LIBM.items() for f in ("", "f")}


def externals_among(declared: Collection[str]) -> dict[str, External]:
    """The roles of a module's declarations, and of the runtime that a derivative may add."""
    if any(name in declared for name in marks.MARKERS):
        from revertase.runtime.threads.install import install_thread_runtime  # slow to import

        install_thread_runtime()
    roles = (role for name, role in _CONTAINERS.items() if name in declared)
    if added := {name for role in roles for name in (role.shadow, role.discard) if name}:
        install_container_runtime()
    declared = {*declared, *added, "NRT_MemInfo_alloc"}  # the passes may add calls to these
    known = _RUNTIME | {name: role for name, role in _CONTAINERS.items() if name in declared}
    if UNBOXING.isdisjoint(declared):
        known.update(dict.fromkeys(BOXING, _INERT))
    return {
        name: known[name]
        for name in sorted(known)
        if name in declared or known[name].role in (Role.PAYLOAD, Role.RETAIN, Role.RELEASE)
    }


def aliases_among(declared: Collection[str]) -> dict[str, str]:
    return {name: libm for name, libm in _ALIASES.items() if name in declared}
