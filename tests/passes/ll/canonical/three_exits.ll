; The inner loop runs out, breaks, returns or raises. Only raising may skip the latches, and a
; value that is only read on the way out is not carried round.
; CHECK: outer:
; CHECK-NEXT: %counter{{.*}} = phi
; CHECK-NOT: phi
; CHECK: inner:
; CHECK-NEXT: %counter{{.*}} = phi
; CHECK-NOT: phi
; CHECK: br i1 %bad, label %raise
; CHECK: inner.latch:
; CHECK: outer.latch:
; CHECK-COUNT-1: ret i32 %
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  br label %outer
outer:
  %i = phi i64 [ 0, %entry ], [ %i.next, %next.row ]
  br label %inner
inner:
  %j = phi i64 [ 0, %outer ], [ %j.next, %carry.on ]
  %sum = add i64 %i, %j
  %bad = icmp sgt i64 %sum, 6
  br i1 %bad, label %raise, label %checked
checked:
  %stop = icmp eq i64 %j, %a
  br i1 %stop, label %next.row, label %body
body:
  %p = getelementptr double, ptr %memory, i64 %sum
  %x = load double, ptr %p
  %y = fadd double %x, %x
  store double %y, ptr %p
  %found = icmp eq i64 %sum, %b
  br i1 %found, label %early, label %carry.on
carry.on:
  %j.next = add nsw i64 %j, 1
  %more = icmp slt i64 %j.next, 4
  br i1 %more, label %inner, label %next.row
next.row:
  %i.next = add nsw i64 %i, 1
  %again = icmp slt i64 %i.next, 5
  br i1 %again, label %outer, label %done
early:
  store double %x, ptr %memory
  ret i32 -2
done:
  ret i32 0
raise:
  ret i32 1, !revertase.raises !0
}
!0 = !{}
