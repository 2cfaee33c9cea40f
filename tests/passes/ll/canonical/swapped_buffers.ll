; Three buffers rotate. Neither the loop nor the code after it needs a phi for them.
; CHECK-NOT: phi ptr
; CHECK: urem i64 %counter, 3
; CHECK-NOT: phi ptr
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %second = getelementptr double, ptr %memory, i64 16
  %third = getelementptr double, ptr %memory, i64 32
  br label %step
step:
  %t = phi i64 [ 0, %entry ], [ %t.next, %rotate ]
  %old = phi ptr [ %memory, %entry ], [ %now, %rotate ]
  %now = phi ptr [ %second, %entry ], [ %new, %rotate ]
  %new = phi ptr [ %third, %entry ], [ %old, %rotate ]
  br label %sweep
sweep:
  %i = phi i64 [ 1, %step ], [ %i.next, %sweep ]
  %i.next = add nsw i64 %i, 1
  %from = getelementptr double, ptr %old, i64 %i
  %right = getelementptr double, ptr %now, i64 %i.next
  %to = getelementptr double, ptr %new, i64 %i
  %x = load double, ptr %from
  %y = load double, ptr %right
  %z = fsub double %x, %y
  store double %z, ptr %to
  %inside = icmp slt i64 %i.next, %b
  br i1 %inside, label %sweep, label %rotate
rotate:
  %t.next = add nsw i64 %t, 1
  %more = icmp slt i64 %t.next, %a
  br i1 %more, label %step, label %done
done:
  store double 0.5, ptr %now
  ret i32 0
}
