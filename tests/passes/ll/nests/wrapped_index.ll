; `out[i + shift]` is per item if the index is never negative.
; CHECK: independent
; CHECK-NEXT: out: per item if %shift >= 0
define i32 @f(ptr %out, i64 %n, i64 %shift, i64 %length) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %i.loop ]
  %index = add i64 %i, %shift
  %negative = icmp slt i64 %index, 0
  %wrap = select i1 %negative, i64 %length, i64 0
  %at = add i64 %index, %wrap
  %to = getelementptr double, ptr %out, i64 %at
  store double 1.0, ptr %to
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
