; `y[i + 1] = y[i]` carries a value.
; CHECK: `y` may carry values between iterations
define i32 @f(ptr %y, i64 %n) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %i.loop ]
  %from = getelementptr double, ptr %y, i64 %i
  %v = load double, ptr %from
  %to = getelementptr double, ptr %from, i64 1
  store double %v, ptr %to
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
