"""The result of a call to a site, as the kernel gets it: see the passes' `marks.views`."""

import functools
from collections.abc import Callable, Mapping

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.derivatives.rules.arrays import WORD, Arrays, arrays_in, fresh_type
from revertase.derivatives.rules.effects import Sharing, scalar_of
from revertase.derivatives.rules.foreign import foreign_in_body
from revertase.derivatives.rules.rule import Site
from revertase.errors import RuleError
from revertase.host.abi import ARRAY_ALIGNMENT
from revertase.host.aliases import Builder, IRValue, Proxy
from revertase.host.array_checks import address_range, any_of, reach
from revertase.host.emission import Typed, call_external
from revertase.host.structure import Part, has_floats
from revertase.runtime.intrinsics import Call
from revertase_passes.marks import views as marks
from revertase_passes.marks.views import Carries, Form, Traits

_INTEGER, _POINTER = cgutils.int32_t, cgutils.voidptr_t
_COUNT, _TYPE = 0, 1  # the first words of a Python object
_BASE = 6  # the word of a NumPy array that names the object whose memory it views


def note_if_held(arrays: Arrays, site: Site, result: IRValue) -> None:
    """For a site's body. Its rule gets a copy, so only this knows what Python holds."""
    builder = arrays.builder
    for leaf in arrays_in(site.return_type) if _may_be_held(site) else ():
        parent = arrays.fields((leaf.type, arrays.get(result, leaf))).parent
        with (
            builder.if_then(cgutils.is_not_null(builder, parent)),
            builder.if_then(_is_held_by_python(builder, parent, is_sure=True)),
        ):
            builder.store(WORD(1), _was_held(builder, site))


def _may_be_held(site: Site) -> bool:
    return not site.rule.is_inactive and foreign_in_body(site).asks_python


def _was_held(builder: Builder, site: Site) -> IRValue:
    """A flag that is never cleared, since threads share it."""
    name, module = f"held.{site.symbol}", builder.module
    if name not in module.globals:
        flag = ir.GlobalVariable(module, WORD, name)
        flag.linkage, flag.initializer = "linkonce", WORD(0)
    return module.globals[name]


def _is_held_by_python(builder: Builder, array: IRValue, *, is_sure: bool = False) -> IRValue:
    """Whether anything else leads to a NumPy array, or to the one whose memory it views.

    Unless `is_sure`, that of another library's object counts too.
    """
    owner = cgutils.alloca_once_value(builder, array)

    def word(python_object: IRValue, index: int) -> IRValue:
        words = builder.bitcast(python_object, WORD.as_pointer())
        return builder.load(builder.gep(words, [WORD(index)]))

    base = builder.inttoptr(word(array, _BASE), array.type)
    with builder.if_then(cgutils.is_not_null(builder, base)):
        is_array = builder.icmp_signed("==", word(base, _TYPE), word(array, _TYPE))
        builder.store(builder.select(is_array, base, array), owner)
    both = array, builder.load(owner)
    shared = [builder.icmp_signed(">", word(each, _COUNT), WORD(1)) for each in both]
    if not is_sure:
        shared.append(cgutils.is_not_null(builder, word(both[1], _BASE)))
    return any_of(builder, shared)


class Result(Arrays):
    """`sharing` has the arrays of the result that may not be fresh. The others are just copied."""

    def __init__(self, call: Call, site: Site, sharing: Mapping[Part, Sharing]) -> None:
        super().__init__(call.context, call.builder)
        self._site, self._sharing, self._arguments = site, sharing, call.operands[0]
        self._overlaps: list[IRValue] = []

    def emit(self, raw: IRValue, run_again: Callable[[], IRValue] | None) -> IRValue:
        """A new reference. A rule may have given a copy; `run_again` gives the function's own."""
        builder, site = self.builder, self._site
        traits = _INTEGER(int(self._traits(run_again is not None)))
        self._form = self._mark(marks.FORM, _INTEGER, traits)
        slot = cgutils.alloca_once_value(builder, raw)
        if run_again:
            with builder.if_then(builder.not_(self._is(Form.COPY))):
                builder.store(run_again(), slot)
        own = builder.load(slot)
        copies = {leaf: self._copy(leaf, raw, own) for leaf in arrays_in(site.return_type)}
        results = {leaf.path: copy for leaf, copy in copies.items()}
        links = []
        for leaf, sharing in self._sharing.items():
            actual, copy = self.fields((leaf.type, self.get(own, leaf))), results[leaf.path]
            ends = [self._argument(each) for each in sharing.arguments]
            for other in sharing.results:
                found = self.fields((other.type, self.get(own, other)))
                ends.append((found, results[other.path], Carries.TO_SOURCE | Carries.TO_RESULT))
            if sharing.is_foreign:
                ends.append((self._if_held_elsewhere(leaf, own), actual, Carries(0)))
            links += self._link(leaf, actual, copy, ends, sharing.is_always_view)
            links += [[*links[-1][:2], each, *links[-1][3:]] for each in self._containers(sharing)]
        for link in links:
            self._mark(f"{marks.LINK}.{link[-1].type}", ir.VoidType(), self._form, *link)
        self._refuse_if(builder.and_(self._is(Form.REFUSED), self._may_share(run_again)))
        if _may_be_held(site):
            with builder.if_then(self._mark(marks.IS_WRITTEN, cgutils.bool_t, self._form)):
                self._refuse_if(
                    cgutils.is_not_null(builder, builder.load(_was_held(builder, site)))
                )
        if run_again:
            with builder.if_then(builder.not_(self._is(Form.COPY))):
                self.context.nrt.decref(builder, site.return_type, own)
        for leaf, copy in copies.items():
            raw = self.put(raw, leaf, copy._getvalue())
        return raw

    def _traits(self, can_run_again: bool) -> Traits:
        traits, each = Traits(0), self._sharing.values()
        if not self._is_unplaced(can_run_again):
            traits |= Traits.IS_VIEW * all(one.is_always_view for one in each)
        if self._is_unplaced(can_run_again) or not all(one.can_mirror for one in each):
            traits |= Traits.NO_MIRROR
        sources = [*self._sharing, *(leaf for one in each for leaf in one.arguments)]
        traits |= Traits.HAS_FLOATS * any(has_floats(leaf.type) for leaf in sources)
        return traits | Traits.IS_CHEAP * (not can_run_again)

    def _is_unplaced(self, can_run_again: bool) -> bool:
        """Whether only a rule has said where the result lies, which may have returned a copy."""
        unsure = (s for s in self._sharing.values() if not (s.is_foreign or s.is_prefix))
        return not (self._site.rule.is_inactive or can_run_again) and any(unsure)

    def _may_share(self, run_again: object) -> IRValue:
        is_unplaced = self._is_unplaced(run_again is not None)
        return cgutils.true_bit if is_unplaced else any_of(self.builder, self._overlaps)

    def _is(self, form: Form) -> IRValue:
        return self.builder.icmp_signed("==", self._form, _INTEGER(int(form)))

    def _mark(self, name: str, result: ir.Type, *operands: IRValue) -> IRValue:
        """LLVM never copies a `convergent` call into branches, where it would lose its form."""
        cast = functools.partial(self.builder.bitcast, typ=_POINTER)
        given = [cast(each) if each.type.is_pointer else each for each in operands]
        attributes = ("convergent", "nounwind", "inaccessiblememonly")
        return call_external(self.builder, name, result, *given, attributes=attributes)

    def _argument(self, leaf: Part) -> tuple[Proxy, Proxy, Carries]:
        array = self.fields((leaf.type, self.get(self._arguments, leaf)))
        inward = Carries(0) if self._site.rule.is_inactive else Carries.TO_RESULT
        return array, array, Carries.TO_SOURCE | inward

    def _if_held_elsewhere(self, leaf: Part, own: IRValue) -> Proxy:
        """The array, or an empty one if nothing else can reach its memory."""
        builder, array = self.builder, self.fields((leaf.type, self.get(own, leaf)))
        if self._sharing[leaf].containers:
            return array
        is_held = cgutils.alloca_once_value(builder, cgutils.is_null(builder, array.meminfo))
        if self._site.rule.is_inactive:  # what a rule returns, it may also have saved
            with builder.if_then(cgutils.is_not_null(builder, array.parent)):
                builder.store(_is_held_by_python(builder, array.parent), is_held)
        array.nitems = builder.select(builder.load(is_held), array.nitems, WORD(0))
        array.shape = builder.select(builder.load(is_held), array.shape, array.shape.type(None))
        return array

    def _containers(self, sharing: Sharing) -> list[IRValue]:
        """The pointers that lead into them, so that the passes see a write to any item."""
        pointers = []
        for leaf in sharing.containers:
            packer = self.context.get_arg_packer([leaf.type])
            fields = packer.as_arguments(self.builder, [self.get(self._arguments, leaf)])
            pointers += [each for each in fields if each.type.is_pointer]
        return pointers

    def _copy(self, leaf: Part, raw: IRValue, own: IRValue) -> Proxy:
        """Unfilled in the form of a view, where nothing reads it."""
        builder, source = self.builder, (leaf.type, self.get(raw, leaf))
        if not any(each.path == leaf.path for each in self._sharing):
            return self.fields((leaf.type, self.copy(leaf.type, source)))
        if leaf.type.layout == "A":
            slot = cgutils.alloca_once(builder, source[1].type)
            with builder.if_else(self._is(Form.MIRROR)) as (mirrored, compact):
                with mirrored:
                    builder.store(self._with_strides_of((leaf.type, self.get(own, leaf))), slot)
                with compact:
                    builder.store(self.empty(leaf.type, source), slot)
            copy = leaf.type.copy(readonly=False), builder.load(slot)
        else:
            copy = fresh_type(leaf.type), self.empty(leaf.type, source)
        with builder.if_then(builder.not_(self._is(Form.VIEW))):
            self.assign(copy, source)
        return self.fields(copy)

    def _with_strides_of(self, like: Typed) -> IRValue:
        builder, nrt, array = self.builder, self.context.nrt, self.fields(like)
        below, above = reach(builder, array)
        array.meminfo = nrt.meminfo_alloc_aligned(
            builder, builder.sub(above, below), ARRAY_ALIGNMENT
        )
        start = nrt.meminfo_data(builder, array.meminfo)
        array.data = self._moved(start, like[0], builder.neg(below), array.data.type)
        array.parent = array.parent.type(None)
        return array._getvalue()

    def _link(
        self,
        leaf: Part,
        actual: Proxy,
        copy: Proxy,
        ends: list[tuple[Proxy, Proxy, Carries]],
        is_always_view: bool,
    ) -> list[list[IRValue]]:
        """Marks `copy`. Each end is an array as the function left it, and as the kernel has it."""
        builder, scalar = self.builder, self._scalar(leaf.type)
        if not ends:  # a later result links to this one
            return []
        if self._sharing[leaf].is_prefix and not self._site.rule.is_inactive:
            actual.data = builder.bitcast(ends[0][0].data, actual.data.type)
        low, high = address_range(builder, actual)
        start, view, links = builder.ptrtoint(actual.data, WORD), None, []
        for found, held, carries in ends:
            other_low, other_high = address_range(builder, found)
            first = builder.select(builder.icmp_unsigned("<", low, other_low), other_low, low)
            last = builder.select(builder.icmp_unsigned("<", high, other_high), high, other_high)
            meet = builder.icmp_unsigned("<", first, last)
            size = builder.select(meet, builder.sub(last, first), WORD(0))
            origin = builder.ptrtoint(found.data, WORD)
            source, here = (
                self._moved(held.data, leaf.type, builder.sub(each, origin), _POINTER)
                for each in (first, start)
            )
            view = here if view is None else builder.select(meet, here, view)
            index, count = (
                self._count(each, leaf.type) for each in (builder.sub(first, start), size)
            )
            handles = [copy.meminfo, held.meminfo]
            links.append([index, source, count, *handles, _INTEGER(int(carries)), scalar(0)])
            self._overlaps.append(meet)
        data = self._mark(marks.DATA, _POINTER, self._form, copy.data, view, actual.data)
        copy.data = builder.bitcast(data, copy.data.type)
        if is_always_view:
            with builder.if_then(self._is(Form.VIEW)):
                self._take_layout(copy, actual, ends[0][1].meminfo)
        return [[data, *link] for link in links]

    def _take_layout(self, array: Proxy, actual: Proxy, handle: IRValue) -> None:
        nrt, kind = self.context.nrt, types.MemInfoPointer(types.voidptr)
        nrt.incref(self.builder, kind, handle)
        nrt.decref(self.builder, kind, array.meminfo)
        array.meminfo, array.strides = handle, actual.strides

    def _scalar(self, array_type: types.Array) -> ir.Type:
        return self.context.get_data_type(scalar_of(array_type))

    def _count(self, size: IRValue, array_type: types.Array) -> IRValue:
        width = self.context.get_abi_sizeof(self._scalar(array_type))
        return self.builder.ashr(size, WORD(width.bit_length() - 1))

    def _moved(self, base: IRValue, array_type: types.Array, size: IRValue, to: ir.Type) -> IRValue:
        """By whole scalars, which shows the passes where the floats lie."""
        builder = self.builder
        typed = builder.bitcast(base, self._scalar(array_type).as_pointer())
        return builder.bitcast(builder.gep(typed, [self._count(size, array_type)]), to)

    def _refuse_if(self, condition: IRValue) -> None:
        message = (
            f"`{self._site.rule.title}` has a rule or is inactive, and its result shares memory "
            "with another array. One of them is written where the derivative cannot follow.\n"
            "  Fix: take the view in the caller, or copy the result. [rule-view]"
        )
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, RuleError, (message,))
