; The tape runtime. Generated code bumps `cursor` inline and calls `grow` when a request does not
; fit. A tape belongs to one thread at a time; its count and the pool are atomic.
;
; Numba's allocation counters would take pooled memory for a leak. So it does not come from Numba:
; a tape that needs new memory holds one counted byte, its receipt, until it closes. The counters
; then balance, move only on a call that allocates, and show tapes that are never closed.

%chunk = type { ptr, i64 }  ; next, capacity; the bytes follow, 16-aligned as malloc's are

%mark = type { ptr, ptr, i64, ptr }  ; the tape's cursor, limit, entries in `kept`, newest chunk

%tape = type {
  ptr,  ; 0 cursor
  ptr,  ; 1 limit
  i64,  ; 2 references
  ptr,  ; 3 chunks in use, newest first
  ptr,  ; 4 spare chunks, in the order in which the last run took them
  i64,  ; 5 bytes in use
  ptr,  ; 6 kept: meminfos, and adopted tapes with the low bit set
  i64,  ; 7 entries in `kept`
  i64,  ; 8 room in `kept`
  i64,  ; 9 bytes that it adds to the pool
  ptr,  ; 10 the next tape waiting to be closed
  ptr   ; 11 its receipt, or null; the 4,000 bytes that follow are 16-aligned
}

@revertase_tape_memory = global i64 0      ; no tape may hold more than this
@revertase_tape_pool_limit = global i64 0
@revertase_tape_pool_bytes = global i64 0
@pool = internal global [8 x ptr] zeroinitializer

declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @NRT_Allocate(i64)
declare void @NRT_Free(ptr)
declare void @NRT_incref(ptr)
declare void @NRT_decref(ptr)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define ptr @revertase_tape_open() {
entry:
  %pooled = call ptr @take_from_pool()
  %none = icmp eq ptr %pooled, null
  br i1 %none, label %allocate, label %ready
allocate:
  %new = call ptr @PyMem_RawMalloc(i64 4096)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %clear
clear:
  store %tape zeroinitializer, ptr %new
  call void @take_receipt(ptr %new)
  br label %ready
ready:
  %tape = phi ptr [ %pooled, %entry ], [ %new, %clear ]
  %start = getelementptr %tape, ptr %tape, i64 1
  store ptr %start, ptr %tape
  %end = getelementptr i8, ptr %tape, i64 4096
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  store ptr %end, ptr %limit.at
  %references.at = getelementptr %tape, ptr %tape, i64 0, i32 2
  store i64 1, ptr %references.at
  ret ptr %tape
fail:
  ret ptr null
}

; Takes the first spare chunk that fits, so that a repeated call takes the same chunks again.
define ptr @revertase_tape_grow(ptr %tape, i64 %wanted) {
entry:
  %memory = load i64, ptr @revertase_tape_memory
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  %in_use = load i64, ptr %in_use.at
  %counted = call i64 @llvm.umin.i64(i64 %in_use, i64 %memory)
  %left = sub i64 %memory, %counted
  %absurd = icmp ugt i64 %wanted, %left
  %padded = add i64 %wanted, 15
  %bytes = and i64 %padded, -16
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  br i1 %absurd, label %fail, label %search
search:
  %link = phi ptr [ %spare.at, %entry ], [ %spare, %measure ]
  %spare = load ptr, ptr %link
  %exhausted = icmp eq ptr %spare, null
  br i1 %exhausted, label %allocate, label %measure
measure:
  %room.at = getelementptr %chunk, ptr %spare, i64 0, i32 1
  %room = load i64, ptr %room.at
  %fits = icmp uge i64 %room, %bytes
  br i1 %fits, label %unlink, label %search
unlink:
  %rest = load ptr, ptr %spare
  store ptr %rest, ptr %link
  br label %use
allocate:
  ; Doubling from 64 KiB, in steps of at most 64 MiB.
  %doubling = call i64 @llvm.umax.i64(i64 %in_use, i64 65536)
  %step = call i64 @llvm.umin.i64(i64 %doubling, i64 67108864)
  %size = call i64 @llvm.umax.i64(i64 %step, i64 %bytes)
  %with_header = add i64 %size, 16
  %new = call ptr @PyMem_RawMalloc(i64 %with_header)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %label
label:
  call void @take_receipt(ptr %tape)
  %size.at = getelementptr %chunk, ptr %new, i64 0, i32 1
  store i64 %size, ptr %size.at
  br label %use
use:
  %chunk = phi ptr [ %spare, %unlink ], [ %new, %label ]
  %capacity = phi i64 [ %room, %unlink ], [ %size, %label ]
  %used.at = getelementptr %tape, ptr %tape, i64 0, i32 3
  %used = load ptr, ptr %used.at
  store ptr %used, ptr %chunk
  store ptr %chunk, ptr %used.at
  %total = add i64 %in_use, %capacity
  store i64 %total, ptr %in_use.at
  %start = getelementptr %chunk, ptr %chunk, i64 1
  %cursor = getelementptr i8, ptr %start, i64 %bytes
  store ptr %cursor, ptr %tape
  %limit = getelementptr i8, ptr %start, i64 %capacity
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  store ptr %limit, ptr %limit.at
  ret ptr %start
fail:
  ret ptr null
}

define i32 @revertase_tape_keep(ptr %tape, ptr %meminfo) {
entry:
  %nothing = icmp eq ptr %meminfo, null
  br i1 %nothing, label %done, label %record
record:
  %recorded = call i1 @append(ptr %tape, ptr %meminfo)
  br i1 %recorded, label %count, label %fail
count:
  call void @NRT_incref(ptr %meminfo)
  br label %done
done:
  ret i32 0
fail:
  ret i32 1
}

define i32 @revertase_tape_adopt(ptr %tape, ptr %other) {
entry:
  %null = icmp eq ptr %other, null
  %itself = icmp eq ptr %other, %tape
  %nothing = or i1 %null, %itself
  br i1 %nothing, label %done, label %record
record:
  %tagged = getelementptr i8, ptr %other, i64 1
  %recorded = call i1 @append(ptr %tape, ptr %tagged)
  br i1 %recorded, label %count, label %fail
count:
  %references.at = getelementptr %tape, ptr %other, i64 0, i32 2
  atomicrmw add ptr %references.at, i64 1 monotonic
  br label %done
done:
  ret i32 0
fail:
  ret i32 1
}

; Adopted tapes wait in a list rather than on the stack, as a chain of them may be long.
define void @revertase_tape_close(ptr %first) {
entry:
  %null = icmp eq ptr %first, null
  br i1 %null, label %done, label %start
start:
  %initial = call ptr @release(ptr %first, ptr null)
  br label %next_tape
next_tape:
  %tape = phi ptr [ %initial, %start ], [ %waiting, %finish ]
  %no_more = icmp eq ptr %tape, null
  br i1 %no_more, label %done, label %open
open:
  %others.at = getelementptr %tape, ptr %tape, i64 0, i32 10
  %others = load ptr, ptr %others.at
  %kept.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %kept = load ptr, ptr %kept.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  br label %next_entry
next_entry:
  %i = phi i64 [ 0, %open ], [ %i.next, %meminfo ], [ %i.next, %adopted ]
  %waiting = phi ptr [ %others, %open ], [ %waiting, %meminfo ], [ %more, %adopted ]
  %i.next = add i64 %i, 1
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %finish, label %inspect
inspect:
  %item.at = getelementptr ptr, ptr %kept, i64 %i
  %item = load ptr, ptr %item.at
  %address = ptrtoint ptr %item to i64
  %is_tape = trunc i64 %address to i1
  br i1 %is_tape, label %adopted, label %meminfo
meminfo:
  call void @NRT_decref(ptr %item)
  br label %next_entry
adopted:
  %other = getelementptr i8, ptr %item, i64 -1
  %more = call ptr @release(ptr %other, ptr %waiting)
  br label %next_entry
finish:
  store i64 0, ptr %count.at
  call void @return_receipt(ptr %tape)
  call void @retire(ptr %tape)
  br label %next_tape
done:
  ret void
}

; Chunks taken since the mark become the first spares, so the next iteration takes them again.
define void @revertase_tape_rewind(ptr %tape, ptr %mark) {
entry:
  %marked = load %mark, ptr %mark
  %cursor = extractvalue %mark %marked, 0
  %limit = extractvalue %mark %marked, 1
  %entries = extractvalue %mark %marked, 2
  %chunk = extractvalue %mark %marked, 3
  store ptr %cursor, ptr %tape
  %limit.at = getelementptr %tape, ptr %tape, i64 0, i32 1
  store ptr %limit, ptr %limit.at
  %used.at = getelementptr %tape, ptr %tape, i64 0, i32 3
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  %kept.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  br label %next_chunk
next_chunk:
  %used = load ptr, ptr %used.at
  %reached = icmp eq ptr %used, %chunk
  br i1 %reached, label %next_entry, label %move
move:
  %older = load ptr, ptr %used
  store ptr %older, ptr %used.at
  %newer = load ptr, ptr %spare.at
  store ptr %newer, ptr %used
  store ptr %used, ptr %spare.at
  %capacity.at = getelementptr %chunk, ptr %used, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %in_use = load i64, ptr %in_use.at
  %less = sub i64 %in_use, %capacity
  store i64 %less, ptr %in_use.at
  br label %next_chunk
next_entry:
  %count = load i64, ptr %count.at
  %finished = icmp ule i64 %count, %entries
  br i1 %finished, label %done, label %inspect
inspect:
  %last = sub i64 %count, 1
  store i64 %last, ptr %count.at
  %kept = load ptr, ptr %kept.at
  %item.at = getelementptr ptr, ptr %kept, i64 %last
  %item = load ptr, ptr %item.at
  %address = ptrtoint ptr %item to i64
  %is_tape = trunc i64 %address to i1
  br i1 %is_tape, label %adopted, label %meminfo
meminfo:
  call void @NRT_decref(ptr %item)
  br label %next_entry
adopted:
  %other = getelementptr i8, ptr %item, i64 -1
  call void @revertase_tape_close(ptr %other)
  br label %next_entry
done:
  ret void
}

; Frees every pooled tape.
define void @revertase_tape_drain() {
entry:
  br label %next
next:
  %tape = call ptr @take_from_pool()
  %empty = icmp eq ptr %tape, null
  br i1 %empty, label %done, label %free
free:
  call void @destroy(ptr %tape)
  br label %next
done:
  ret void
}

define internal void @take_receipt(ptr %tape) {
entry:
  %receipt.at = getelementptr %tape, ptr %tape, i64 0, i32 11
  %receipt = load ptr, ptr %receipt.at
  %none = icmp eq ptr %receipt, null
  br i1 %none, label %take, label %done
take:
  %new = call ptr @NRT_Allocate(i64 1)
  store ptr %new, ptr %receipt.at
  br label %done
done:
  ret void
}

define internal void @return_receipt(ptr %tape) {
entry:
  %receipt.at = getelementptr %tape, ptr %tape, i64 0, i32 11
  %receipt = load ptr, ptr %receipt.at
  %none = icmp eq ptr %receipt, null
  br i1 %none, label %done, label %free
free:
  store ptr null, ptr %receipt.at
  call void @NRT_Free(ptr %receipt)
  br label %done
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

define internal i1 @append(ptr %tape, ptr %item) {
entry:
  %kept.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %old = load ptr, ptr %kept.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  %room.at = getelementptr %tape, ptr %tape, i64 0, i32 8
  %room = load i64, ptr %room.at
  %full = icmp eq i64 %count, %room
  br i1 %full, label %enlarge, label %put
enlarge:
  %twice = shl i64 %room, 1
  %larger = call i64 @llvm.umax.i64(i64 %twice, i64 32)
  %bytes = shl i64 %larger, 3
  %new = call ptr @PyMem_RawMalloc(i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %replace
replace:
  call void @take_receipt(ptr %tape)
  store ptr %new, ptr %kept.at
  store i64 %larger, ptr %room.at
  %first = icmp eq ptr %old, null
  br i1 %first, label %put, label %move
move:
  %filled = shl i64 %count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %filled, i1 false)
  call void @PyMem_RawFree(ptr %old)
  br label %put
put:
  %kept = phi ptr [ %old, %entry ], [ %new, %replace ], [ %new, %move ]
  %item.at = getelementptr ptr, ptr %kept, i64 %count
  store ptr %item, ptr %item.at
  %count.next = add i64 %count, 1
  store i64 %count.next, ptr %count.at
  ret i1 true
fail:
  ret i1 false
}

; Makes every chunk spare, and frees those past the pool's limit. Returns the bytes left.
define internal i64 @trim(ptr %tape, i64 %limit) {
entry:
  %used.at = getelementptr %tape, ptr %tape, i64 0, i32 3
  %spare.at = getelementptr %tape, ptr %tape, i64 0, i32 4
  %in_use.at = getelementptr %tape, ptr %tape, i64 0, i32 5
  store i64 0, ptr %in_use.at
  %room.at = getelementptr %tape, ptr %tape, i64 0, i32 8
  %room = load i64, ptr %room.at
  %list_bytes = shl i64 %room, 3
  %fixed = add i64 %list_bytes, 4096
  br label %next_used
next_used:
  %used = load ptr, ptr %used.at
  %all_moved = icmp eq ptr %used, null
  br i1 %all_moved, label %next_spare, label %move
move:
  %older = load ptr, ptr %used
  store ptr %older, ptr %used.at
  %newer = load ptr, ptr %spare.at
  store ptr %newer, ptr %used
  store ptr %used, ptr %spare.at
  br label %next_used
next_spare:
  %link = phi ptr [ %spare.at, %next_used ], [ %spare, %measure ], [ %link, %free ]
  %bytes = phi i64 [ %fixed, %next_used ], [ %with_it, %measure ], [ %bytes, %free ]
  %spare = load ptr, ptr %link
  %all_seen = icmp eq ptr %spare, null
  br i1 %all_seen, label %done, label %measure
measure:
  %capacity.at = getelementptr %chunk, ptr %spare, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %with_it = add i64 %bytes, %capacity
  %fits = icmp ule i64 %with_it, %limit
  br i1 %fits, label %next_spare, label %free
free:
  %rest = load ptr, ptr %spare
  store ptr %rest, ptr %link
  call void @PyMem_RawFree(ptr %spare)
  br label %next_spare
done:
  ret i64 %bytes
}

; Pools a closed tape. Older tapes make way for it, since it is the likeliest to be needed again.
define internal void @retire(ptr %tape) {
entry:
  %limit = load i64, ptr @revertase_tape_pool_limit
  %bytes = call i64 @trim(ptr %tape, i64 %limit)
  %bytes.at = getelementptr %tape, ptr %tape, i64 0, i32 9
  store i64 %bytes, ptr %bytes.at
  %before = atomicrmw add ptr @revertase_tape_pool_bytes, i64 %bytes monotonic
  %after = add i64 %before, %bytes
  %fits = icmp ule i64 %after, %limit
  br i1 %fits, label %next_slot, label %evict
evict:
  call void @revertase_tape_drain()
  %remaining = load atomic i64, ptr @revertase_tape_pool_bytes monotonic, align 8
  %fits_now = icmp ule i64 %remaining, %limit
  br i1 %fits_now, label %next_slot, label %discard
next_slot:
  %i = phi i64 [ 0, %entry ], [ 0, %evict ], [ %i.next, %taken ]
  %slot = getelementptr ptr, ptr @pool, i64 %i
  %exchange = cmpxchg ptr %slot, ptr null, ptr %tape release monotonic
  %placed = extractvalue { ptr, i1 } %exchange, 1
  br i1 %placed, label %done, label %taken
taken:
  %i.next = add i64 %i, 1
  %full = icmp eq i64 %i.next, 8
  br i1 %full, label %discard, label %next_slot
discard:
  atomicrmw sub ptr @revertase_tape_pool_bytes, i64 %bytes monotonic
  call void @destroy(ptr %tape)
  br label %done
done:
  ret void
}

define internal ptr @take_from_pool() {
entry:
  br label %next_slot
next_slot:
  %i = phi i64 [ 0, %entry ], [ %i.next, %empty ]
  %slot = getelementptr ptr, ptr @pool, i64 %i
  %tape = atomicrmw xchg ptr %slot, ptr null acquire
  %none = icmp eq ptr %tape, null
  br i1 %none, label %empty, label %found
empty:
  %i.next = add i64 %i, 1
  %last = icmp eq i64 %i.next, 8
  br i1 %last, label %nothing, label %next_slot
found:
  %bytes.at = getelementptr %tape, ptr %tape, i64 0, i32 9
  %bytes = load i64, ptr %bytes.at
  atomicrmw sub ptr @revertase_tape_pool_bytes, i64 %bytes monotonic
  ret ptr %tape
nothing:
  ret ptr null
}

define internal void @destroy(ptr %tape) noinline {
entry:
  call i64 @trim(ptr %tape, i64 0)
  %kept.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %kept = load ptr, ptr %kept.at
  %no_list = icmp eq ptr %kept, null
  br i1 %no_list, label %header, label %list
list:
  call void @PyMem_RawFree(ptr %kept)
  br label %header
header:
  call void @PyMem_RawFree(ptr %tape)
  ret void
}
