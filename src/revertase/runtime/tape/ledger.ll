; A tape's ledger: what it keeps alive, and what it has been charged for.

; What to release, or null; then a site, and the bytes charged to it. The low bits of the first say
; what it is: 0 a meminfo, 1 an adopted tape, 2 a meminfo that it has flagged, 3 an isolated block,
; 4 a visit to a thread tape.
%item = type { ptr, ptr, i64 }

%meminfo = type { i64, ptr, ptr, ptr, i64 }  ; Numba's: its count comes first, and its size last

define i32 @revertase_tape_keep(ptr %tape, ptr %meminfo) {
entry:
  %status = call i32 @revertase_tape_keep_at(ptr %tape, ptr %meminfo, ptr null)
  ret i32 %status
}

; An array may be kept many times, and must be charged for once. So the first to keep it sets a high
; bit of its count. Python's arrays have size 0 here, and are not the tape's doing.
define i32 @revertase_tape_keep_at(ptr %tape, ptr %meminfo, ptr %given) noinline {
entry:
  %nothing = icmp eq ptr %meminfo, null
  br i1 %nothing, label %done, label %weigh
weigh:
  %size.at = getelementptr %meminfo, ptr %meminfo, i64 0, i32 4
  %size = load i64, ptr %size.at
  %is_sized = icmp ne i64 %size, 0
  %flag = select i1 %is_sized, i64 u0x4000000000000000, i64 0
  %count = atomicrmw or ptr %meminfo, i64 %flag monotonic
  %is_first = icmp ult i64 %count, %flag
  br i1 %is_first, label %charge, label %search
search:
  ; A checkpointed loop keeps the same few arrays at each step, for which the ledger must not grow.
  %is_recent = call i1 @is_recent(ptr %tape, ptr %meminfo)
  br i1 %is_recent, label %done, label %charge
charge:
  %whole = add i64 %size, 152  ; its header and padding, and this item
  %bytes = select i1 %is_first, i64 %whole, i64 24
  %owed.at = getelementptr %tape, ptr %tape, i64 0, i32 14
  %owed = load i64, ptr %owed.at
  %sum = add i64 %owed, %bytes
  %step.at = getelementptr %tape, ptr %tape, i64 0, i32 13
  %step = load i64, ptr %step.at
  %is_due = icmp uge i64 %sum, %step
  %due = select i1 %is_due, i64 %sum, i64 0
  %left = sub i64 %sum, %due
  store i64 %left, ptr %owed.at
  %tag = select i1 %is_first, i64 2, i64 0
  %tagged = getelementptr i8, ptr %meminfo, i64 %tag
  %site = call ptr @site_for(ptr %tape, ptr %given)
  %granted = call i1 @enter(ptr %tape, ptr %tagged, ptr %site, i64 %due)
  br i1 %granted, label %hold, label %refused
hold:
  call void @NRT_incref(ptr %meminfo)
  br label %done
done:
  ret i32 0
refused:
  %set = select i1 %is_first, i64 %flag, i64 0
  atomicrmw sub ptr %meminfo, i64 %set monotonic
  ret i32 1
}

define internal i1 @is_recent(ptr %tape, ptr %meminfo) {
entry:
  %ledger.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %ledger = load ptr, ptr %ledger.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  %oldest = call i64 @llvm.usub.sat.i64(i64 %count, i64 8)
  br label %next
next:
  %left = phi i64 [ %count, %entry ], [ %i, %inspect ]
  %is_over = icmp eq i64 %left, %oldest
  br i1 %is_over, label %done, label %inspect
inspect:
  %i = sub i64 %left, 1
  %held.at = getelementptr %item, ptr %ledger, i64 %i
  %held = load ptr, ptr %held.at
  %is_same = icmp eq ptr %held, %meminfo
  br i1 %is_same, label %done, label %next
done:
  %found = phi i1 [ false, %next ], [ true, %inspect ]
  ret i1 %found
}

define i32 @revertase_tape_adopt(ptr %tape, ptr %other) {
entry:
  %null = icmp eq ptr %other, null
  %itself = icmp eq ptr %other, %tape
  %nothing = or i1 %null, %itself
  br i1 %nothing, label %done, label %record
record:
  %tagged = getelementptr i8, ptr %other, i64 1
  %granted = call i1 @enter(ptr %tape, ptr %tagged, ptr @elsewhere, i64 0)
  br i1 %granted, label %count, label %fail
count:
  %references.at = getelementptr %tape, ptr %other, i64 0, i32 2
  atomicrmw add ptr %references.at, i64 1 monotonic
  br label %done
done:
  ret i32 0
fail:
  ret i32 1
}

; The last `bytes` of the block that `grow` has just given are for another site. If the ledger has
; no room to say so, they stay with the first.
define void @revertase_tape_share(ptr %tape, i64 %bytes, ptr %site) {
entry:
  %ledger.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %ledger = load ptr, ptr %ledger.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  %last = sub i64 %count, 1
  %payer.at = getelementptr %item, ptr %ledger, i64 %last, i32 1
  %payer = load ptr, ptr %payer.at
  %paid.at = getelementptr %item, ptr %ledger, i64 %last, i32 2
  %paid = load i64, ptr %paid.at
  %moved = call i64 @llvm.umin.i64(i64 %bytes, i64 %paid)
  %added = call i1 @append(ptr %tape, ptr null, ptr %site, i64 %moved)
  br i1 %added, label %transfer, label %done
transfer:
  %enlarged = load ptr, ptr %ledger.at
  %left.at = getelementptr %item, ptr %enlarged, i64 %last, i32 2
  %left = sub i64 %paid, %moved
  store i64 %left, ptr %left.at
  %refund = sub i64 0, %moved
  call void @post(ptr %tape, ptr %payer, i64 %refund)
  call void @post(ptr %tape, ptr %site, i64 %moved)
  br label %done
done:
  ret void
}

define internal ptr @site_for(ptr %tape, ptr %given) {
entry:
  %default.at = getelementptr %tape, ptr %tape, i64 0, i32 12
  %default = load ptr, ptr %default.at
  %none = icmp eq ptr %given, null
  %site = select i1 %none, ptr %default, ptr %given
  ret ptr %site
}

; Charges for an item and records it, or does neither and notes why.
define internal i1 @enter(ptr %tape, ptr %held, ptr %site, i64 %bytes) {
entry:
  %is_free = icmp eq i64 %bytes, 0
  br i1 %is_free, label %record, label %pay
pay:
  %granted = call i1 @charge(ptr %tape, ptr %site, i64 %bytes)
  br i1 %granted, label %record, label %refused
record:
  %added = call i1 @append(ptr %tape, ptr %held, ptr %site, i64 %bytes)
  br i1 %added, label %done, label %exhausted
done:
  ret i1 true
refused:
  call void @refuse(ptr %site, i64 %bytes, i64 0)
  ret i1 false
exhausted:
  call void @refund(ptr %tape, ptr %site, i64 %bytes)
  call void @refuse(ptr %site, i64 %bytes, i64 1)
  ret i1 false
}

define internal i1 @append(ptr %tape, ptr %held, ptr %site, i64 %bytes) {
entry:
  %ledger.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %old = load ptr, ptr %ledger.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  %room.at = getelementptr %tape, ptr %tape, i64 0, i32 8
  %room = load i64, ptr %room.at
  %full = icmp eq i64 %count, %room
  br i1 %full, label %enlarge, label %put
enlarge:
  %twice = shl i64 %room, 1
  %larger = call i64 @llvm.umax.i64(i64 %twice, i64 32)
  %size = mul i64 %larger, 24
  %new = call ptr @PyMem_RawRealloc(ptr %old, i64 %size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %replace
replace:
  call void @take_receipt(ptr %tape)
  store ptr %new, ptr %ledger.at
  store i64 %larger, ptr %room.at
  br label %put
put:
  %ledger = phi ptr [ %old, %entry ], [ %new, %replace ]
  %held.at = getelementptr %item, ptr %ledger, i64 %count
  store ptr %held, ptr %held.at
  %site.at = getelementptr %item, ptr %ledger, i64 %count, i32 1
  store ptr %site, ptr %site.at
  %bytes.at = getelementptr %item, ptr %ledger, i64 %count, i32 2
  store i64 %bytes, ptr %bytes.at
  %count.next = add i64 %count, 1
  store i64 %count.next, ptr %count.at
  ret i1 true
fail:
  ret i1 false
}

; Undoes all but the `first` items, newest first. Returns the list `others`, with the tapes that lose
; their last reference in front.
define internal ptr @undo(ptr %tape, i64 %first, ptr %others) {
entry:
  %ledger.at = getelementptr %tape, ptr %tape, i64 0, i32 6
  %ledger = load ptr, ptr %ledger.at
  %count.at = getelementptr %tape, ptr %tape, i64 0, i32 7
  %count = load i64, ptr %count.at
  store i64 %first, ptr %count.at
  br label %next
next:
  %left = phi i64 [ %count, %entry ], [ %i, %released ]
  %waiting = phi ptr [ %others, %entry ], [ %more, %released ]
  %finished = icmp ule i64 %left, %first
  br i1 %finished, label %done, label %inspect
inspect:
  %i = sub i64 %left, 1
  %item.at = getelementptr %item, ptr %ledger, i64 %i
  %item = load %item, ptr %item.at
  %tagged = extractvalue %item %item, 0
  %site = extractvalue %item %item, 1
  %bytes = extractvalue %item %item, 2
  %is_free = icmp eq i64 %bytes, 0
  br i1 %is_free, label %dispatch, label %repay
repay:
  call void @refund(ptr %tape, ptr %site, i64 %bytes)
  br label %dispatch
dispatch:
  %address = ptrtoint ptr %tagged to i64
  %tag = and i64 %address, 7
  %back = sub i64 0, %tag
  %held = getelementptr i8, ptr %tagged, i64 %back
  switch i64 %tag, label %meminfo [
    i64 1, label %adopted
    i64 2, label %flagged
    i64 3, label %block
    i64 4, label %visit
  ]
flagged:
  atomicrmw sub ptr %held, i64 u0x4000000000000000 monotonic
  br label %meminfo
meminfo:
  call void @NRT_decref(ptr %held)
  br label %released
adopted:
  %longer = call ptr @release(ptr %held, ptr %waiting)
  br label %released
block:
  call void @PyMem_RawFree(ptr %held)
  br label %released
visit:
  %thread_tape.at = getelementptr %visit, ptr %held, i64 0, i32 1
  %thread_tape = load ptr, ptr %thread_tape.at
  call void @revertase_tape_rewind(ptr %thread_tape, ptr %held)
  br label %released
released:
  %more = phi ptr [ %waiting, %meminfo ], [ %longer, %adopted ], [ %waiting, %block ],
                  [ %waiting, %visit ]
  br label %next
done:
  ret ptr %waiting
}
