; What a vectorised loop seldom needs: more room in a buffer, and the undoing of its writes.

%bounds = type { i64, i64 }  ; a window's lowest address, and how many scalars it holds
%written = type { ptr, i64, i64 }  ; an address, a size, and the bytes that were there

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smax.i64(i64, i64)

; A new block of `bytes`, or null, that starts with `held` bytes from `old`, if that is positive.
define ptr @revertase_tape_enlarge(ptr %tape, i64 %bytes, ptr %old, i64 %held) {
entry:
  %new = call ptr @revertase_tape_grow(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %copy
copy:
  %kept = call i64 @llvm.smax.i64(i64 %held, i64 0)
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %kept, i1 false)
  br label %done
done:
  ret ptr %new
}

; Widens a window to take in `address`, at least doubling it, and returns its sums: `slot` bytes for
; each scalar of `size`. It stays as it is if that would pass 8 MiB, or memory has run out.
define ptr @revertase_tape_window(ptr %tape, ptr %old, ptr %bounds, i64 %address, i64 %size, i64 %slot) {
entry:
  %count.at = getelementptr %bounds, ptr %bounds, i64 0, i32 1
  %count = load i64, ptr %count.at
  %stored = load i64, ptr %bounds
  %is_empty = icmp eq i64 %count, 0
  %low = select i1 %is_empty, i64 %address, i64 %stored
  %distance = sub i64 %address, %low
  %index = sdiv i64 %distance, %size
  %excess = srem i64 %distance, %size
  %is_below = icmp slt i64 %index, 0
  %under = sub i64 %count, %index
  %over = add i64 %index, 1
  %needed = select i1 %is_below, i64 %under, i64 %over
  %most = udiv i64 8388608, %slot
  %fits = icmp ule i64 %needed, %most
  %is_aligned = icmp eq i64 %excess, 0
  %may_grow = and i1 %fits, %is_aligned
  br i1 %may_grow, label %allocate, label %unchanged
allocate:
  %double = shl i64 %count, 1
  %ample = call i64 @llvm.umax.i64(i64 %double, i64 8)
  %wanted = call i64 @llvm.umax.i64(i64 %ample, i64 %needed)
  %wider = call i64 @llvm.umin.i64(i64 %wanted, i64 %most)
  %bytes = mul i64 %wider, %slot
  %new = call ptr @revertase_tape_grow(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %unchanged, label %move
move:
  call void @llvm.memset.p0.i64(ptr %new, i8 0, i64 %bytes, i1 false)
  %added = sub i64 %wider, %count
  %before = select i1 %is_below, i64 %added, i64 0
  %offset = mul i64 %before, %slot
  %place = getelementptr i8, ptr %new, i64 %offset
  %held = mul i64 %count, %slot
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %old, i64 %held, i1 false)
  %drop = mul i64 %before, %size
  %lower = sub i64 %low, %drop
  store i64 %lower, ptr %bounds
  store i64 %wider, ptr %count.at
  ret ptr %new
unchanged:
  ret ptr %old
}

; Puts back what each entry of a log says, the last first.
define void @revertase_tape_put_back(ptr %log, i64 %count) {
entry:
  br label %next
next:
  %left = phi i64 [ %count, %entry ], [ %index, %put ]
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %put
put:
  %index = sub i64 %left, 1
  %address.at = getelementptr %written, ptr %log, i64 %index, i32 0
  %size.at = getelementptr %written, ptr %log, i64 %index, i32 1
  %bytes = getelementptr %written, ptr %log, i64 %index, i32 2
  %address = load ptr, ptr %address.at
  %size = load i64, ptr %size.at
  call void @llvm.memcpy.p0.p0.i64(ptr %address, ptr %bytes, i64 %size, i1 false)
  br label %next
done:
  ret void
}
