"""Compiles the NVVM IR of a kernel for the host, where `host_threads` runs it.

Thread indices are read from a table, a barrier yields to the scheduler, libdevice is libm, and each
access to memory that is not the thread's own stack is logged.
"""

import ctypes
import itertools
import re

import llvmlite.binding as ll
import numpy as np
from numba.cuda.cudadrv import nvvm
from scipy import special

from revertase_passes import llvm
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.values import i64

LIBC = ctypes.CDLL(None)
LOG_ROWS, SHARED_LIMIT = 1 << 21, 48 * 1024
READ, WRITE, ATOMIC, AS_GLOBAL, AS_SHARED = range(5)  # the last two convert an address
DONE, WAITS, VOTES, FAILED = -1, -2, -3, -4  # what a thread says as it yields; or a barrier's site
REGISTERS = [f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
FIELDS = [*REGISTERS, "laneid", "dynamic", "own", "main", "state", "value", "who", "phase", "rows"]
FIELDS += ["log", "stacks", "stacks.size"]
AT = {name: index for index, name in enumerate(FIELDS)}

RUNTIME = f"""
define internal void @host.yield(i64 %state, i32 %value) noinline {{
  store i64 %state, ptr FIELD(state)
  store i32 %value, ptr FIELD(value)
  %own = load ptr, ptr FIELD(own)
  %main = load ptr, ptr FIELD(main)
  call i32 @swapcontext(ptr %own, ptr %main)
  ret void
}}
define internal i32 @host.vote(i64 %state, i32 %value) {{
  call void @host.yield(i64 %state, i32 %value)
  %count = load volatile i32, ptr FIELD(value)
  ret i32 %count
}}
define internal i32 @host.any(i64 %state, i32 %value) {{
  %count = call i32 @host.vote(i64 %state, i32 %value)
  %any = call i32 @llvm.umin.i32(i32 %count, i32 1)
  ret i32 %any
}}
define i1 @host.isspacep.local(ptr %at) {{
  %address = ptrtoint ptr %at to i64
  %stacks = load i64, ptr FIELD(stacks)
  %size = load i64, ptr FIELD(stacks.size)
  %offset = sub i64 %address, %stacks
  %is.local = icmp ult i64 %offset, %size
  ret i1 %is.local
}}
define void @host.log(ptr %at, i64 %kind) noinline {{
entry:
  %is.local = call i1 @host.isspacep.local(ptr %at)
  %is.plain = icmp ne i64 %kind, {ATOMIC}
  %is.private = and i1 %is.local, %is.plain
  br i1 %is.private, label %done, label %note
note:
  %rows = load i64, ptr FIELD(rows)
  %more = add i64 %rows, 1
  store i64 %more, ptr FIELD(rows)
  %row = call i64 @llvm.umin.i64(i64 %rows, i64 {LOG_ROWS - 1})
  %log = load ptr, ptr FIELD(log)
  %who = load i64, ptr FIELD(who)
  %phase = load i64, ptr FIELD(phase)
  %0 = getelementptr [4 x i64], ptr %log, i64 %row, i64 0
  %1 = getelementptr [4 x i64], ptr %log, i64 %row, i64 1
  %2 = getelementptr [4 x i64], ptr %log, i64 %row, i64 2
  %3 = getelementptr [4 x i64], ptr %log, i64 %row, i64 3
  store ptr %at, ptr %0
  store i64 %kind, ptr %1
  store i64 %who, ptr %2
  store i64 %phase, ptr %3
  br label %done
done:
  ret void
}}
declare i32 @swapcontext(ptr, ptr)
declare float @llvm.tanh.f32(float)
declare i32 @llvm.umin.i32(i32, i32)
declare i64 @llvm.umin.i64(i64, i64)
@host.state = global [{len(FIELDS)} x i64] zeroinitializer
@host.dynamic = global [{SHARED_LIMIT} x i8] undef, align 128
"""

# Calls in the text of NVVM IR, and what the host does instead.
REPLACEMENTS = {
    **{
        rf".*cvta.to.{space}.*\((ptr .*), .*": rf"call void @host.log(\1, i64 {kind})\n\g<0>"
        for space, kind in (("global", AS_GLOBAL), ("shared", AS_SHARED))
    },
    r"call void asm .*red[.\w]*\.add.*\((.*)\).*": r"%red.SITE = atomicrmw fadd \1 monotonic",
    r"call i32 asm .*%dynamic_smem_size;.*": "load i32, ptr FIELD(dynamic)",
    r'call void asm sideeffect "barrier.sync 0;".*': f"call void @host.yield(i64 {WAITS}, i32 0)",
    r"call i32 asm .*barrier.red.or[^(]*\((.*)\).*": rf"call i32 @host.any(i64 {VOTES}, \1)",
    r'call void asm sideeffect "exit;".*': f"call void @host.yield(i64 {DONE}, i32 0)",
    r'call float asm "tanh.approx.f32[^(]*': "call float @llvm.tanh.f32",
    r"call void @__assertfail\(.*": f"call void @host.yield(i64 {FAILED}, i32 0)",
    r"(?m)^declare .*@__assertfail.*": "",
    r"call void @host.membar.*": "",
    r"call i32 @host.read.ptx.sreg.warpsize\(\)": "add i32 0, 32",
    r"call i32 @host.read.ptx.sreg.([\w.]+)\(\)": r"load i32, ptr FIELD(\1)",
    r"call (\w+) @host.atomic.load.add[\w.]*\((.*)\)": r"atomicrmw fadd \2 monotonic",
    r"call i32 @host.barrier0.popc\(": "call i32 @host.vote(i64 SITE, ",
    r"call i32 @host.barrier0.or\(": "call i32 @host.any(i64 SITE, ",
    r"call void @host.barrier0\(\).*": "call void @host.yield(i64 SITE, i32 0)",
    r"(?m)^declare .*@__nv_([df](mul|add|sub|div)_rn|fast_fdividef).*": "",
    r"call i32 @vprintf\(.*": "add i32 0, 0",
    r"call (\w+) @__nv_[df](mul|add|sub|div)_rn\(\w+ (.*), \w+ (.*)\)": r"f\2 \1 \3, \4",
    r"call float @__nv_fast_fdividef\(float (.*), float (.*)\)": r"fdiv float \1, \2",
    r" addrspace\(\d\)": "",
    "addrspacecast": "bitcast",
}
# Those of libdevice that libm lacks.
MODELS = {
    "rsqrt": lambda x: x**-0.5,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "saturate": lambda x: min(max(x, 0.0), 1.0),
    "powi": lambda x, n: x**n,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    **{name: getattr(special, name) for name in ("erfinv", "erfcinv", "erfcx")},
    **{"isnand": np.isnan, "isinfd": np.isinf, "isfinited": np.isfinite},
}
C_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double, "i32": ctypes.c_int32}
LIBM = ctypes.CDLL("libm.so.6")


class HostCode:
    def __init__(self, modules, entry):
        text, shared = _for_the_host(modules)
        module = parse_module(llvm.promote_allocas(text))
        self.parameters = [each.type.text for each in module.functions[entry].arguments]
        _log_accesses(module)
        self._callbacks = _link_math(module)
        self._engine = _compile(print_module(module) + _starter(entry, self.parameters))
        at = self._engine.get_global_value_address
        self.start = ctypes.c_void_p(self._engine.get_function_address("host.start"))
        self.state = (ctypes.c_int64 * len(FIELDS)).from_address(at("host.state"))
        self.arguments, self.dynamic = at("host.arguments"), at("host.dynamic")
        self.shared = [(at(name), module.variables[name].content.size) for name in shared]


def _for_the_host(modules):
    """Returns the text, and the names of the static shared arrays."""
    texts = [nvvm.llvm_replace(each) for each in dict.fromkeys(modules)]
    texts = [re.sub(r'(@"?)llvm\.nvvm\.', r"\1host.", each) for each in texts]
    text = llvm.link([re.sub(r'(?m)^(target |!nvvm|@"llvm.used).*', "", each) for each in texts])
    shared = re.findall(r"(?m)^@(\S+) = (external )?.*addrspace\(3\)", text)
    for name in (re.escape(name) for name, is_dynamic in shared if is_dynamic):
        text = re.sub(rf"@{name}\b", "@host.dynamic", re.sub(rf"(?m)^@{name} = .*", "", text))
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    sites = itertools.count()
    text = re.sub(r"\bSITE\b", lambda _: str(next(sites)), text)
    text = re.sub(r"(?m)^declare .*@(host\.|llvm\.umin\.).*", "", text) + RUNTIME
    field = "getelementptr (i64, ptr @host.state, i64 {})".format
    text = re.sub(r"FIELD\((.*?)\)", lambda match: field(AT[match[1]]), text)
    return text, [name for name, is_dynamic in shared if not is_dynamic]


def _log_accesses(module):
    log = module.functions["host.log"]
    kinds = {"load": READ, "store": WRITE, "atomicrmw": ATOMIC, "cmpxchg": ATOMIC}
    for function in module.definitions():
        for each in list(function.instructions()) if not function.name.startswith("host.") else ():
            if each.opcode in kinds:
                address = each.operands[each.opcode == "store"]
                if (
                    "@host.state" not in getattr(address, "text", "")
                    and "volatile" not in each.flags
                ):
                    Builder.before(each).call(log, (address, i64(kinds[each.opcode])))


def _link_math(module):
    callbacks = []
    for name, function in module.functions.items():
        if name.startswith("__nv_"):
            plain = name.removeprefix("__nv_").removeprefix("fast_")
            if model := MODELS.get(plain) or MODELS.get(plain.removesuffix("f")):
                types = [
                    C_TYPES[t.text]
                    for t in (function.result, *(a.type for a in function.arguments))
                ]
                convert = float if function.result.is_float else int
                callbacks.append(ctypes.CFUNCTYPE(*types)(lambda *x, f=model, c=convert: c(f(*x))))
            target = callbacks[-1] if model else getattr(LIBM, plain)
            ll.add_symbol(name, ctypes.cast(target, ctypes.c_void_p).value)
    return callbacks


def _starter(entry, parameters):
    loads = [
        f"%a{i} = load {type}, ptr getelementptr (i64, ptr @host.arguments, i64 {i})"
        for i, type in enumerate(parameters)
    ]
    operands = ", ".join(f"{type} %a{i}" for i, type in enumerate(parameters))
    return (
        f"@host.arguments = global [{len(parameters) + 1} x i64] zeroinitializer\n"
        "define void @host.start() {\n" + "\n".join(loads) + f'\ncall void @"{entry}"({operands})\n'
        f"call void @host.yield(i64 {DONE}, i32 0)\nret void\n}}"
    )


def _compile(text):
    module = ll.parse_assembly(text)
    module.verify()
    for function in module.functions:
        is_known = function.name.startswith(("llvm.", "__nv_")) or hasattr(LIBC, function.name)
        assert is_known or not function.is_declaration, f"the host has no {function.name}"
    machine = ll.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    module.triple = machine.triple
    engine = ll.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
