; Numba's array iterator resets its index as it ends, and its broadcasting keeps an old index.
; CHECK-COUNT-1: phi
; CHECK: icmp ne i64 %counter.next, %trips
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %long = icmp sgt i64 %b, 1
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.wrapped, %loop ]
  %kept = phi i64 [ 0, %entry ], [ %index, %loop ]
  %previous = phi i64 [ 9, %entry ], [ %i, %loop ]
  %first = phi i1 [ true, %entry ], [ false, %loop ]
  %index = select i1 %long, i64 %i, i64 %kept
  %p = getelementptr i64, ptr %memory, i64 %index
  %stored = select i1 %first, i64 %b, i64 %previous
  store i64 %stored, ptr %p
  %i.next = add nsw i64 %i, 1
  %more = icmp slt i64 %i.next, %a
  %i.wrapped = select i1 %more, i64 %i.next, i64 0
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}
