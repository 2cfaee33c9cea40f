; The index that leaves the inner loop is only the last of those that it added to.
; CHECK: a local array may carry values between iterations
declare void @revertase.accumulate.f64(ptr, double)
define i32 @f(ptr %out, ptr %weights, i64 %n) {
entry:
  %tmp = alloca [64 x double]
  br label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %j.done ]
  br label %j.loop
j.loop:
  %j = phi i64 [ 0, %i.loop ], [ %j.next, %j.loop ]
  %to = getelementptr double, ptr %tmp, i64 %j
  call void @revertase.accumulate.f64(ptr %to, double 1.0)
  %at = getelementptr double, ptr %weights, i64 %j
  %weight = load double, ptr %at
  %j.next = add nuw nsw i64 %j, 1
  %j.more = fcmp ogt double %weight, 0.0
  br i1 %j.more, label %j.loop, label %j.done
j.done:
  %last = getelementptr double, ptr %tmp, i64 %j
  store double 0.0, ptr %last
  %v = load double, ptr %tmp
  %item = getelementptr double, ptr %out, i64 %i
  store double %v, ptr %item
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
