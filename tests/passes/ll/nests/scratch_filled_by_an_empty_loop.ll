; The loop that writes `tmp[0]` may not run at all, and then the last item's value is read.
; CHECK: `tmp` may carry values between iterations
define i32 @f(ptr %tmp, ptr %out, ptr %lengths, i64 %n) {
entry:
  br label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %j.done ]
  %at = getelementptr i64, ptr %lengths, i64 %i
  %length = load i64, ptr %at
  %m = freeze i64 %length
  %j.skip = icmp slt i64 %m, 1
  br i1 %j.skip, label %j.done, label %j.loop
j.loop:
  %j = phi i64 [ 0, %i.loop ], [ %j.next, %j.loop ]
  %value = sitofp i64 %j to double
  store double %value, ptr %tmp
  %j.next = add nuw nsw i64 %j, 1
  %j.last = icmp eq i64 %j.next, %m
  br i1 %j.last, label %j.done, label %j.loop
j.done:
  %v = load double, ptr %tmp
  %item = getelementptr double, ptr %out, i64 %i
  store double %v, ptr %item
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
