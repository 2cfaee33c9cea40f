; `out[t, i]` is per item if `i` stays within a row, and `y[3*i + k]` for k below 3 always is.
; CHECK: independent
; CHECK-NEXT: out: per item if {{.*}}-8*%n + 8*%columns >= 0
; CHECK-NEXT: y: per item{{$}}
define i32 @f(ptr %out, ptr %y, i64 %n, i64 %columns) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %t.done ]
  %t.skip = icmp slt i64 3, 1
  br i1 %t.skip, label %t.done, label %t.loop
t.loop:
  %t = phi i64 [ 0, %i.loop ], [ %t.next, %t.loop ]
  %row = mul i64 %t, %columns
  %at = add i64 %row, %i
  %to = getelementptr double, ptr %out, i64 %at
  store double 1.0, ptr %to
  %first = mul i64 %i, 3
  %k = add i64 %first, %t
  %part = getelementptr double, ptr %y, i64 %k
  store double 1.0, ptr %part
  %t.next = add nuw nsw i64 %t, 1
  %t.more = icmp slt i64 %t.next, 3
  br i1 %t.more, label %t.loop, label %t.done
t.done:
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
