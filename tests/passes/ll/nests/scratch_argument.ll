; An argument is scratch if the loop that reads it is no longer than the one that fills it.
; CHECK: independent
; CHECK-NEXT: tmp: scratch of 8*%m bytes, read after if {{.*}}%used
; CHECK-NEXT: out: per item
define i32 @f(ptr %tmp, ptr %out, i64 %n, i64 %m, i64 %used) {
entry:
  %i.skip = icmp slt i64 %n, 1
  br i1 %i.skip, label %i.done, label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %k.done ]
  %j.skip = icmp slt i64 %m, 1
  br i1 %j.skip, label %j.done, label %j.loop
j.loop:
  %j = phi i64 [ 0, %i.loop ], [ %j.next, %j.loop ]
  %to = getelementptr double, ptr %tmp, i64 %j
  store double 1.0, ptr %to
  %j.next = add nuw nsw i64 %j, 1
  %j.more = icmp slt i64 %j.next, %m
  br i1 %j.more, label %j.loop, label %j.done
j.done:
  %k.skip = icmp slt i64 %used, 1
  br i1 %k.skip, label %k.done, label %k.loop
k.loop:
  %k = phi i64 [ 0, %j.done ], [ %k.next, %k.loop ]
  %from = getelementptr double, ptr %tmp, i64 %k
  %v = load double, ptr %from
  %item = getelementptr double, ptr %out, i64 %i
  store double %v, ptr %item
  %k.next = add nuw nsw i64 %k, 1
  %k.more = icmp slt i64 %k.next, %used
  br i1 %k.more, label %k.loop, label %k.done
k.done:
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
