; The tape runtime: this file and the other `tape_*.ll` are one module.
;
; Generated code bumps `cursor` inline, and calls `grow` when a request reaches `limit`. Whatever
; the runtime then does goes in the tape's ledger, from which a rewind or a close undoes it. A tape
; belongs to one thread at a time; its count, the accounts and the pool are atomic.

%chunk = type { ptr, i64 }  ; next, capacity; the bytes follow, 16-aligned as malloc's are
%mark = type { ptr, ptr, i64, ptr }  ; the tape's cursor, limit, entries, and newest chunk

%tape = type {
  ptr,  ; 0 cursor
  ptr,  ; 1 limit: the end of what has been charged for
  i64,  ; 2 references
  ptr,  ; 3 chunks in use, newest first
  ptr,  ; 4 spare chunks, in the order in which the last run took them
  i64,  ; 5 the capacity of the chunks in use
  ptr,  ; 6 the ledger
  i64,  ; 7 entries in the ledger
  i64,  ; 8 room in the ledger
  i64,  ; 9 bytes that it adds to the pool
  ptr,  ; 10 the next tape waiting to be closed
  ptr,  ; 11 its receipt, or null
  ptr,  ; 12 the site of requests that name none
  i64,  ; 13 the step by which it is charged
  i64,  ; 14 bytes kept alive and not yet charged for
  i64,  ; 15 the measurement during which it was opened, or 0
  i64,  ; 16 whether it has been rewound
  i64,  ; 17 whether its blocks are isolated
  ptr,  ; 18 its thread tapes
  i64,  ; 19 how many there are
  i64,  ; 20 whether it may pass the limit
  i64   ; 21 unused, so that the bytes that follow are 16-aligned
}

@revertase_tape_isolates = global i64 0  ; each block is its own allocation, for memory checkers
@revertase_tape_madvise = global ptr null  ; set on Linux

declare ptr @PyMem_RawMalloc(i64)
declare ptr @PyMem_RawRealloc(ptr, i64)
declare void @PyMem_RawFree(ptr)
declare ptr @NRT_Allocate(i64)
declare void @NRT_Free(ptr)
declare void @NRT_incref(ptr)
declare void @NRT_decref(ptr)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.usub.sat.i64(i64, i64)

define ptr @revertase_tape_open() {
entry:
  %pooled = call ptr @take_from_pool()
  %none = icmp eq ptr %pooled, null
  br i1 %none, label %allocate, label %ready
allocate:
  %new = call ptr @new_tape()
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %count
count:
  call void @take_receipt(ptr %new)
  br label %ready
ready:
  %tape = phi ptr [ %pooled, %entry ], [ %new, %count ]
  %measurement = load atomic i64, ptr @revertase_tape_measurement monotonic, align 8
  %isolates = load i64, ptr @revertase_tape_isolates
  call void @begin(ptr %tape, i64 %measurement, i64 %isolates)
  ret ptr %tape
fail:
  call void @refuse(ptr @elsewhere, i64 4096, i64 1)
  ret ptr null
}

define internal ptr @new_tape() {
entry:
  %new = call ptr @PyMem_RawMalloc(i64 4096)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %clear
clear:
  store %tape zeroinitializer, ptr %new
  br label %done
done:
  ret ptr %new
}

define internal void @begin(ptr %tape, i64 %measurement, i64 %isolates) {
entry:
  %either = or i64 %measurement, %isolates
  %is_exact = icmp ne i64 %either, 0
  ; Otherwise the rest of the header is there to use, free of charge. The step is 16 times a prime,
  ; so that the sites of a loop take turns at crossing it.
  %step = select i1 %is_exact, i64 16, i64 16336
  %start = getelementptr %tape, ptr %tape, i64 1
  %end = getelementptr i8, ptr %tape, i64 4096
  %limit = select i1 %is_exact, ptr %start, ptr %end
  store ptr %start, ptr %tape
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  store ptr %limit, ptr %limit.at
  %references.at = getelementptr %tape, ptr %tape, i64 0, i32 2
  store i64 1, ptr %references.at
  %site.at = getelementptr %tape, ptr %tape, i64 0, i32 12
  store ptr @elsewhere, ptr %site.at
  %step.at = getelementptr %tape, ptr %tape, i64 0, i32 13
  store i64 %step, ptr %step.at
  %owed.at = getelementptr %tape, ptr %tape, i64 0, i32 14
  store i64 0, ptr %owed.at
  %measurement.at = getelementptr %tape, ptr %tape, i64 0, i32 15
  store i64 %measurement, ptr %measurement.at
  %rewound.at = getelementptr %tape, ptr %tape, i64 0, i32 16
  store i64 0, ptr %rewound.at
  %isolates.at = getelementptr %tape, ptr %tape, i64 0, i32 17
  store i64 %isolates, ptr %isolates.at
  %overdraws.at = getelementptr %tape, ptr %tape, i64 0, i32 20
  store i64 0, ptr %overdraws.at
  ret void
}

define ptr @revertase_tape_grow(ptr %tape, i64 %wanted) {
entry:
  %block = call ptr @revertase_tape_grow_at(ptr %tape, i64 %wanted, ptr null)
  ret ptr %block
}

; Moves the limit to the next multiple of the step, and charges the site for that.
define ptr @revertase_tape_grow_at(ptr %tape, i64 %wanted, ptr %given) noinline {
entry:
  %site = call ptr @site_for(ptr %tape, ptr %given)
  %allowed = load i64, ptr @revertase_tape_allowed
  %is_beyond = icmp ugt i64 %wanted, %allowed
  %overdraws.at = getelementptr %tape, ptr %tape, i64 0, i32 20
  %overdraws = load i64, ptr %overdraws.at
  %is_bound = icmp eq i64 %overdraws, 0
  %absurd = and i1 %is_beyond, %is_bound
  br i1 %absurd, label %refused, label %choose
choose:
  %padded = add i64 %wanted, 15
  %bytes = and i64 %padded, -16
  %isolates.at = getelementptr %tape, ptr %tape, i64 0, i32 17
  %isolates = load i64, ptr %isolates.at
  %is_isolated = icmp ne i64 %isolates, 0
  br i1 %is_isolated, label %isolate, label %look
isolate:
  %alone = call ptr @isolated_block(ptr %tape, i64 %wanted, ptr %site)
  ret ptr %alone
look:
  ; A large block starts on a cache line, unless the gap would spoil a measurement.
  %step.at = getelementptr %tape, ptr %tape, i64 0, i32 13
  %step = load i64, ptr %step.at
  %is_large = icmp uge i64 %wanted, 256
  %is_rough = icmp ne i64 %step, 16
  %aligns = and i1 %is_large, %is_rough
  %mask = select i1 %aligns, i64 48, i64 0
  %most = add i64 %bytes, %mask
  %cursor = load ptr, ptr %tape
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  %used.at = getelementptr %tape, ptr %tape, i64 0, i32 3
  %current = load ptr, ptr %used.at
  %has_none = icmp eq ptr %current, null
  br i1 %has_none, label %change, label %measure
measure:
  %filled = call i64 @offset_in(ptr %current, ptr %cursor)
  %old_limit = load ptr, ptr %limit.at
  %covered = call i64 @offset_in(ptr %current, ptr %old_limit)
  %room.at = getelementptr %chunk, ptr %current, i64 0, i32 1
  %room = load i64, ptr %room.at
  %needed = add i64 %filled, %most
  %fits = icmp ule i64 %needed, %room
  br i1 %fits, label %advance, label %change
change:
  %spare = call ptr @spare_chunk(ptr %tape, i64 %most)
  %failed = icmp eq ptr %spare, null
  br i1 %failed, label %exhausted, label %advance
advance:
  %chunk = phi ptr [ %current, %measure ], [ %spare, %change ]
  %offset = phi i64 [ %filled, %measure ], [ 0, %change ]
  %paid = phi i64 [ %covered, %measure ], [ 0, %change ]
  %capacity.at = getelementptr %chunk, ptr %chunk, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %start = getelementptr %chunk, ptr %chunk, i64 1
  %free = getelementptr i8, ptr %start, i64 %offset
  %address = ptrtoint ptr %free to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, %mask
  %taken = add i64 %gap, %bytes
  %end = add i64 %offset, %taken
  %beyond = add i64 %end, %step
  %last = sub i64 %beyond, 1
  %excess = urem i64 %last, %step
  %multiple = sub i64 %last, %excess
  %reach = call i64 @llvm.umin.i64(i64 %multiple, i64 %capacity)
  %due = sub i64 %reach, %paid
  %granted = call i1 @enter(ptr %tape, ptr null, ptr %site, i64 %due)
  br i1 %granted, label %give, label %fail
give:
  %block = getelementptr i8, ptr %free, i64 %gap
  %after = getelementptr i8, ptr %start, i64 %end
  store ptr %after, ptr %tape
  %limit = getelementptr i8, ptr %start, i64 %reach
  store ptr %limit, ptr %limit.at
  %is_new = icmp ne ptr %chunk, %current
  br i1 %is_new, label %use, label %done
use:
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  call void @move_chunk(ptr %spare.at, ptr %used.at)
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  %in_use = load i64, ptr %in_use.at
  %total = add i64 %in_use, %capacity
  store i64 %total, ptr %in_use.at
  br label %done
done:
  ret ptr %block
refused:
  call void @refuse(ptr %site, i64 %wanted, i64 0)
  ret ptr null
exhausted:
  call void @refuse(ptr %site, i64 %wanted, i64 1)
  ret ptr null
fail:
  ret ptr null
}

; Chunks taken since the mark become the first spares, so the next iteration takes them again.
define void @revertase_tape_rewind(ptr %tape, ptr %mark) noinline {
entry:
  %marked = load %mark, ptr %mark
  %cursor = extractvalue %mark %marked, 0
  %limit = extractvalue %mark %marked, 1
  %entries = extractvalue %mark %marked, 2
  %chunk = extractvalue %mark %marked, 3
  store ptr %cursor, ptr %tape
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  store ptr %limit, ptr %limit.at
  %rewound.at = getelementptr %tape, ptr %tape, i64 0, i32 16
  store i64 1, ptr %rewound.at
  %used.at = getelementptr %tape, ptr %tape, i64 0, i32 3
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  br label %next_chunk
next_chunk:
  %used = load ptr, ptr %used.at
  %reached = icmp eq ptr %used, %chunk
  br i1 %reached, label %release, label %move
move:
  call void @move_chunk(ptr %used.at, ptr %spare.at)
  %capacity.at = getelementptr %chunk, ptr %used, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %in_use = load i64, ptr %in_use.at
  %less = sub i64 %in_use, %capacity
  store i64 %less, ptr %in_use.at
  br label %next_chunk
release:
  %orphans = call ptr @undo(ptr %tape, i64 %entries, ptr null)
  call void @close_all(ptr %orphans)
  ret void
}

define void @revertase_tape_close(ptr %tape) {
entry:
  %null = icmp eq ptr %tape, null
  br i1 %null, label %done, label %start
start:
  %waiting = call ptr @release(ptr %tape, ptr null)
  call void @close_all(ptr %waiting)
  br label %done
done:
  ret void
}

; Adopted tapes wait in a list rather than on the stack, as a chain of them may be long.
define internal void @close_all(ptr %first) {
entry:
  br label %next
next:
  %tape = phi ptr [ %first, %entry ], [ %waiting, %close ]
  %no_more = icmp eq ptr %tape, null
  br i1 %no_more, label %done, label %close
close:
  %others.at = getelementptr %tape, ptr %tape, i64 0, i32 10
  %others = load ptr, ptr %others.at
  %waiting = call ptr @undo(ptr %tape, i64 0, ptr %others)
  call void @retire(ptr %tape)
  br label %next
done:
  ret void
}

; Drops a reference. Returns the list `waiting`, with the tape in front if that was its last.
define internal ptr @release(ptr %tape, ptr %waiting) {
entry:
  %references.at = getelementptr %tape, ptr %tape, i64 0, i32 2
  %before = atomicrmw sub ptr %references.at, i64 1 acq_rel
  %last = icmp eq i64 %before, 1
  br i1 %last, label %enlist, label %shared
enlist:
  %next.at = getelementptr %tape, ptr %tape, i64 0, i32 10
  store ptr %waiting, ptr %next.at
  ret ptr %tape
shared:
  ret ptr %waiting
}

; Puts first among the spares a chunk with room for `bytes`, and returns it or null. That is the
; first one that fits, so that a repeated call takes the same chunks again.
define internal ptr @spare_chunk(ptr %tape, i64 %bytes) {
entry:
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  br label %search
search:
  %link = phi ptr [ %spare.at, %entry ], [ %spare, %measure ]
  %spare = load ptr, ptr %link
  %exhausted = icmp eq ptr %spare, null
  br i1 %exhausted, label %none_fits, label %measure
measure:
  %room.at = getelementptr %chunk, ptr %spare, i64 0, i32 1
  %room = load i64, ptr %room.at
  %fits = icmp uge i64 %room, %bytes
  br i1 %fits, label %found, label %search
found:
  call void @move_chunk(ptr %link, ptr %spare.at)
  ret ptr %spare
none_fits:
  ; A loop that rewinds, and asks for more each time, would otherwise pile spares up.
  %rewound.at = getelementptr %tape, ptr %tape, i64 0, i32 16
  %rewound = load i64, ptr %rewound.at
  %has_rewound = icmp ne i64 %rewound, 0
  br i1 %has_rewound, label %free, label %allocate
free:
  call i64 @free_spares(ptr %tape, i64 0)
  br label %allocate
allocate:
  ; Doubling from 64 KiB, in steps of at most 64 MiB.
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  %in_use = load i64, ptr %in_use.at
  %doubling = call i64 @llvm.umax.i64(i64 %in_use, i64 65536)
  %step = call i64 @llvm.umin.i64(i64 %doubling, i64 67108864)
  %size = call i64 @llvm.umax.i64(i64 %step, i64 %bytes)
  %with_header = add i64 %size, 16
  %new = call ptr @PyMem_RawMalloc(i64 %with_header)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %link_in
link_in:
  call void @revertase_tape_ask_for_huge_pages(ptr %new, i64 %with_header)
  call void @take_receipt(ptr %tape)
  %size.at = getelementptr %chunk, ptr %new, i64 0, i32 1
  store i64 %size, ptr %size.at
  %first = load ptr, ptr %spare.at
  store ptr %first, ptr %new
  store ptr %new, ptr %spare.at
  br label %done
done:
  ret ptr %new
}

; For the whole pages of 2 MiB in it. They take fewer faults, and fewer misses of the TLB.
define void @revertase_tape_ask_for_huge_pages(ptr %memory, i64 %bytes) {
entry:
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, 2097151
  %rest = call i64 @llvm.usub.sat.i64(i64 %bytes, i64 %gap)
  %whole = and i64 %rest, -2097152
  %madvise = load ptr, ptr @revertase_tape_madvise
  %has_some = icmp ne i64 %whole, 0
  %can_ask = icmp ne ptr %madvise, null
  %both = and i1 %has_some, %can_ask
  br i1 %both, label %ask, label %done
ask:
  %first = getelementptr i8, ptr %memory, i64 %gap
  call i32 %madvise(ptr %first, i64 %whole, i32 14)  ; MADV_HUGEPAGE
  br label %done
done:
  ret void
}

define internal ptr @isolated_block(ptr %tape, i64 %bytes, ptr %site) {
entry:
  %block = call ptr @PyMem_RawMalloc(i64 %bytes)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %exhausted, label %record
record:
  %item = getelementptr i8, ptr %block, i64 3
  %granted = call i1 @enter(ptr %tape, ptr %item, ptr %site, i64 %bytes)
  br i1 %granted, label %done, label %fail
done:
  ret ptr %block
fail:
  call void @PyMem_RawFree(ptr %block)
  ret ptr null
exhausted:
  call void @refuse(ptr %site, i64 %bytes, i64 1)
  ret ptr null
}

; From the front of one list to the front of another, or of the same.
define internal void @move_chunk(ptr %from, ptr %to) {
entry:
  %chunk = load ptr, ptr %from
  %rest = load ptr, ptr %chunk
  store ptr %rest, ptr %from
  %first = load ptr, ptr %to
  store ptr %first, ptr %chunk
  store ptr %chunk, ptr %to
  ret void
}

define internal i64 @offset_in(ptr %chunk, ptr %place) {
entry:
  %start = getelementptr %chunk, ptr %chunk, i64 1
  %low = ptrtoint ptr %start to i64
  %high = ptrtoint ptr %place to i64
  %offset = sub i64 %high, %low
  ret i64 %offset
}
