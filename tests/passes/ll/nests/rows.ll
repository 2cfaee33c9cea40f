; `out[i, t] = x[t]` is per item if `t` stays within a row. Accumulations may meet.
; CHECK: independent
; CHECK-NEXT: x: only read
; CHECK-NEXT: out: per item if {{.*}}8*%columns
; CHECK-NEXT: total: only accumulated into
declare void @revertase.accumulate.f64(ptr, double)
define i32 @f(ptr %x, ptr %out, ptr %total, i64 %n, i64 %m, i64 %columns) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %t.done ]
  %row = mul i64 %i, %columns
  %t.skip = icmp slt i64 %m, 1
  br i1 %t.skip, label %t.done, label %t.loop
t.loop:
  %t = phi i64 [ 0, %i.loop ], [ %t.next, %t.loop ]
  %from = getelementptr double, ptr %x, i64 %t
  %v = load double, ptr %from
  %at = add i64 %row, %t
  %to = getelementptr double, ptr %out, i64 %at
  store double %v, ptr %to
  call void @revertase.accumulate.f64(ptr %total, double %v)
  %t.next = add nuw nsw i64 %t, 1
  %t.more = icmp slt i64 %t.next, %m
  br i1 %t.more, label %t.loop, label %t.done
t.done:
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
